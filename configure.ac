AC_INIT([sendonce], [0.3.0])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign no-define subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AS_IF([test -z "$CC"], [CC=$("$srcdir/contrib/find-compiler")])
AC_PROG_CC
AS_IF(["$srcdir/contrib/find-compiler" "$CC" >/dev/null], [],
      [AC_MSG_ERROR([sendonce is written in C23 and requires GCC 16, Clang 22 or later.
CC=$CC is: $($CC --version | sed 1q)
On Debian 12, run "apt-get install clang-22". Then run configure again, with CC unset or set to a
supported compiler.])])
AM_PROG_AR
AC_PROG_RANLIB

# These flags equal GCC's -fhardened. They are listed because Clang lacks that option, and GCC
# warns about it when a distribution's CFLAGS already set one of them.
AC_MSG_CHECKING([whether to enable hardening])
AS_CASE([" $CC $CFLAGS"], [*" -fsanitize="*], [hardening="no (sanitizers are enabled)"],
        [AC_COMPILE_IFELSE([AC_LANG_SOURCE([[int is_optimized = __OPTIMIZE__;]])],
                           [hardening=yes], [hardening="no (optimization is disabled)"])])
AC_MSG_RESULT([$hardening])
AS_IF([test "$hardening" = yes],
      [HARDENING_CFLAGS="-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3 -ftrivial-auto-var-init=zero \
-fstack-protector-strong -fstack-clash-protection -fPIE"
       HARDENING_LDFLAGS="-pie -Wl,-z,relro,-z,now"
       AC_COMPILE_IFELSE([AC_LANG_SOURCE([[int is_x86_64 = __x86_64__;]])],
                         [HARDENING_CFLAGS="$HARDENING_CFLAGS -fcf-protection=full"])])
AC_SUBST([HARDENING_CFLAGS])
AC_SUBST([HARDENING_LDFLAGS])

PKG_CHECK_MODULES([LIBRARIES], [sqlite3 >= 3.35 openssl >= 3.0 libconfig jansson libcurl libxcrypt
                                libxxhash libevent >= 2.1 libevent_openssl libevent_pthreads libetpan
                                libidn2 liblz4 libutf8proc libzip libzstd zlib])
# Debian's libetpan.pc exports a -specs option from its own build, which disables PIE.
LIBRARIES_LIBS=$(echo "$LIBRARIES_LIBS" | sed 's/-specs=[[^ ]]*//g')
AC_CHECK_LIB([csv], [csv_parse], [LIBRARIES_LIBS="$LIBRARIES_LIBS -lcsv"],
             [AC_MSG_ERROR([libcsv was not found])])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [AC_MSG_WARN([make check requires cmocka])])

AC_ARG_WITH([postgresql],
            [AS_HELP_STRING([--without-postgresql], [build without the PostgreSQL ledger])],
            [], [with_postgresql=check])
AS_IF([test "$with_postgresql" != no],
      [PKG_CHECK_MODULES([LIBPQ], [libpq >= 14],
                         [with_postgresql=yes
                          AC_DEFINE([HAVE_POSTGRESQL], [1], [libpq is available])],
                         [AS_IF([test "$with_postgresql" = yes],
                                [AC_MSG_ERROR([libpq 14 or later was not found])])])])
AM_CONDITIONAL([POSTGRESQL], [test "$with_postgresql" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_ARG_ENABLE([end-to-end],
              [AS_HELP_STRING([--disable-end-to-end], [run only the unit tests in make check])])
AM_CONDITIONAL([END_TO_END], [test "$enable_end_to_end" != no])

AC_CONFIG_HEADERS([config.h])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
