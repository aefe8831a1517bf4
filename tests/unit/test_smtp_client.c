/* The SMTP client, as dialogues with a server. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include <sendonce/base/memory.h>
#include <sendonce/mail/line_endings.h>
#include <sendonce/smtp/client.h>
#include <sendonce/smtp/dot_stuffing.h>

#define ENVELOPE "MAIL FROM:<app@example.com>\r\nRCPT TO:<a@b>\r\nRCPT TO:<c@d>\r\nDATA\r\n"

static struct session {
    struct buffer out;
    struct smtp_client client;
    struct smtp_client_transaction mail[2];
    struct smtp_recipient recipients[2][2];
} session;

static int set_up(void **)
{
    session = (struct session){.client = {.out = &session.out, .hostname = "relay"}};
    for (size_t i = 0; i < 2; i++) {
        session.recipients[i][0].address = "a@b";
        session.recipients[i][1].address = "c@d";
        session.mail[i] = (struct smtp_client_transaction){.sender = "app@example.com",
                                                           .recipients = session.recipients[i],
                                                           .recipient_count = 2,
                                                           .size = 42};
    }
    smtp_client_connected(&session.client);
    return 0;
}

static int tear_down(void **)
{
    for (size_t i = 0; i < 2; i++) {
        free(session.recipients[i][0].reply);
        free(session.recipients[i][1].reply);
        buffer_destroy(&session.mail[i].reply);
        buffer_destroy(&session.mail[i].transcript);
    }
    smtp_client_destroy(&session.client);
    buffer_destroy(&session.out);
    return 0;
}

static void expect_sent(const char *commands)
{
    assert_string_equal(buffer_get_string(&session.out), commands);
    buffer_truncate(&session.out, 0);
}

/* The server says `replies`. The client must end on `event`, having sent `commands`. */
static void exchange(const char *replies, enum smtp_client_event event, const char *commands)
{
    struct span input = span_from_string(replies);
    enum smtp_client_event last;
    do
        last = smtp_client_read(&session.client, &input);
    while (last == CLIENT_ADVANCED && input.length);
    assert_int_equal(last, event);
    expect_sent(commands);
}

static void greet(void)
{
    exchange("220 hello\r\n", CLIENT_ADVANCED, "EHLO relay\r\n");
}

static void begin_pipelined(void)
{
    greet();
    exchange("250-server\r\n250 pipelining\r\n", CLIENT_READY, "");
    smtp_client_begin(&session.client, &session.mail[0]);
    expect_sent(ENVELOPE);
}

static void reach_the_dot(void)
{
    begin_pipelined();
    exchange("250 a\r\n250 b\r\n250 c\r\n354 go\r\n", CLIENT_SEND_BODY, "");
    smtp_client_terminate(&session.client);
    expect_sent(".\r\n");
}

static void a_reply_is_complete_only_with_every_line_and_one_code(void **)
{
    static const struct {
        const char *input;
        enum smtp_parse_result reading;
    } rows[] = {
        {"250 ok\r\n", SMTP_REPLY_COMPLETE},
        {"250\r\n", SMTP_REPLY_COMPLETE},
        {"250-a\n250 b\n", SMTP_REPLY_COMPLETE},
        {"250 ok", SMTP_REPLY_PARTIAL},
        {"250 ok\r", SMTP_REPLY_PARTIAL},
        {"250-a\r\n", SMTP_REPLY_PARTIAL},
        {"25", SMTP_REPLY_PARTIAL},
        {"250-a\r\n550 b\r\n", SMTP_REPLY_MALFORMED},
        {"2500 ok\r\n", SMTP_REPLY_MALFORMED},
        {"25\r\n", SMTP_REPLY_MALFORMED},
        {"\r\n", SMTP_REPLY_MALFORMED},
        {"650 x\r\n", SMTP_REPLY_MALFORMED},
        {"ok", SMTP_REPLY_MALFORMED},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct span input = span_from_string(rows[i].input);
        struct smtp_reply reply;
        assert_int_equal(smtp_reply_parse(&input, &reply), rows[i].reading);
    }
}

static void an_endless_reply_is_garbled(void **)
{
    while (session.out.length <= SMTP_REPLY_LIMIT)
        buffer_append_string(&session.out, "250-more\r\n");
    struct span input = buffer_get_span(&session.out);
    struct smtp_reply reply;
    assert_int_equal(smtp_reply_parse(&input, &reply), SMTP_REPLY_MALFORMED);
}

static void the_enhanced_status_must_agree_with_the_code(void **)
{
    assert_true(span_equal_ignore_case(
        smtp_reply_get_enhanced_status(span_from_string("550-5.1.10 a\r\n550 b")), "5.1.10"));
    assert_int_equal(smtp_reply_get_enhanced_status(span_from_string("550 4.1.1 no")).length, 0);
    assert_int_equal(smtp_reply_get_enhanced_status(span_from_string("550 5 times")).length, 0);
}

static void stuffing_is_the_same_wherever_the_pieces_are_cut(void **)
{
    struct span message = span_from_string(".a.\r\n.\r\n..\r\nb");
    for (size_t cut = 0; cut <= message.length; cut++) {
        struct dot_stuffing stuffing = {};
        dot_stuffing_append(&stuffing, &session.out, (struct span){message.data, cut});
        dot_stuffing_append(&stuffing, &session.out,
                            (struct span){message.data + cut, message.length - cut});
        dot_stuffing_end(&stuffing, &session.out);
        expect_sent("..a.\r\n..\r\n...\r\nb\r\n");

        AUTO_BUFFER scratch = {};
        buffer_append(&session.out, message.data, cut);
        dot_stuffing_apply(&stuffing, &session.out, 0, &scratch);
        size_t start = session.out.length;
        buffer_append(&session.out, message.data + cut, message.length - cut);
        dot_stuffing_apply(&stuffing, &session.out, start, &scratch);
        dot_stuffing_end(&stuffing, &session.out);
        expect_sent("..a.\r\n..\r\n...\r\nb\r\n");
    }
}

static void a_leading_dot_is_found_at_every_offset_among_other_dots(void **)
{
    char text[2200];
    memset(text, '.', sizeof text);
    assert_int_equal(line_find_leading_byte((struct span){text, sizeof text}, '.'), sizeof text);
    for (size_t offset = 1; offset < sizeof text; offset++) {
        text[offset - 1] = '\n';
        assert_int_equal(line_find_leading_byte((struct span){text, sizeof text}, '.'), offset);
        text[offset - 1] = '.';
    }
}

static void helo_follows_a_refused_ehlo_and_commands_go_singly(void **)
{
    greet();
    exchange("502 what\r\n", CLIENT_ADVANCED, "HELO relay\r\n");
    exchange("250 server\r\n", CLIENT_READY, "");
    smtp_client_begin(&session.client, &session.mail[0]);
    expect_sent("MAIL FROM:<app@example.com>\r\n");
    exchange("250 ok\r\n", CLIENT_ADVANCED, "RCPT TO:<a@b>\r\n");
    exchange("550 no\r\n", CLIENT_ADVANCED, "RCPT TO:<c@d>\r\n");
    exchange("450 later\r\n", CLIENT_TRANSACTION_DONE, "RSET\r\n");
    assert_string_equal(session.recipients[0][1].reply, "450 later");
    exchange("250 ok\r\n", CLIENT_READY, "");
}

static void the_next_envelope_shares_the_terminators_write(void **)
{
    reach_the_dot();
    smtp_client_begin(&session.client, &session.mail[1]);
    expect_sent(ENVELOPE);
    exchange("250 queued\r\n", CLIENT_TRANSACTION_DONE, "");
    exchange("250 a\r\n550 b\r\n250 c\r\n354 go\r\n", CLIENT_SEND_BODY, "");
    assert_string_equal(session.mail[0].reply.data, "250 queued");
    assert_int_equal(session.mail[1].accepted, 1);
}

static void a_skipped_reply_is_noticed(void **)
{
    reach_the_dot();
    smtp_client_begin(&session.client, &session.mail[1]);
    exchange("250 sender\r\n", CLIENT_TRANSACTION_DONE, ENVELOPE);
    exchange("250 b\r\n250 c\r\n354 go\r\n", CLIENT_FAILED, "");
    assert_true(session.client.is_desynchronized);
    assert_int_equal(session.mail[1].answered, 0);
}

static void replies_after_a_refused_sender_do_not_refuse_recipients(void **)
{
    begin_pipelined();
    exchange("451 later\r\n503 a\r\n503 b\r\n503 c\r\n", CLIENT_TRANSACTION_DONE, "RSET\r\n");
    assert_int_equal(session.mail[0].code, 451);
    assert_int_equal(session.mail[0].stage, STAGE_MAIL);
    assert_int_equal(session.mail[0].answered, 0);
}

static void a_354_with_no_recipient_ends_the_connection(void **)
{
    begin_pipelined();
    exchange("250 a\r\n450 b\r\n450 c\r\n354 go\r\n", CLIENT_FAILED, "");
    assert_int_equal(session.mail[0].code, 0);
}

static void a_250_before_the_terminator_is_not_at_the_dot(void **)
{
    begin_pipelined();
    exchange("250 a\r\n250 b\r\n250 c\r\n354 go\r\n", CLIENT_SEND_BODY, "");
    exchange("250 early\r\n", CLIENT_FAILED, "");
    assert_int_equal(session.mail[0].stage, STAGE_BODY);
}

static void a_4xx_to_the_terminator_ends_the_connection(void **)
{
    reach_the_dot();
    exchange("451 4.4.2 stale\r\n", CLIENT_FAILED, "");
    assert_int_equal(session.mail[0].code, 451);
}

static void nothing_said_before_tls_counts_after_it(void **)
{
    session.client.needs_starttls = true;
    session.client.user = session.client.secret = "x";
    greet();
    exchange("250-s\r\n250-AUTH PLAIN\r\n250 STARTTLS\r\n", CLIENT_ADVANCED, "STARTTLS\r\n");
    exchange("220 go\r\n", CLIENT_START_TLS, "");
    smtp_client_connected(&session.client);
    exchange("250 s\r\n", CLIENT_FAILED, "EHLO relay\r\n");
    assert_true(session.client.lacks_capability);
}

static void text_behind_the_starttls_reply_ends_the_connection(void **)
{
    session.client.needs_starttls = true;
    greet();
    exchange("250-s\r\n250 STARTTLS\r\n", CLIENT_ADVANCED, "STARTTLS\r\n");
    exchange("220 go\r\n250 injected\r\n", CLIENT_FAILED, "");
}

static void a_refusal_that_quotes_the_secret_is_recorded_without_it(void **)
{
    session.client.user = "app";
    session.client.secret = "secret";
    greet();
    exchange("250-s\r\n250 AUTH=LOGIN\r\n", CLIENT_ADVANCED, "AUTH LOGIN\r\n");
    exchange("334 a\r\n", CLIENT_ADVANCED, "YXBw\r\n");
    exchange("334 b\r\n", CLIENT_ADVANCED, "c2VjcmV0\r\n");
    exchange("500 'c2VjcmV0'?\r\n", CLIENT_FAILED, "");
    assert_string_equal(session.client.error.data, "500 '(hidden)'?");
    assert_null(strstr(session.client.transcript.data, "c2VjcmV0"));
}

#define DIALOGUE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        DIALOGUE(a_reply_is_complete_only_with_every_line_and_one_code),
        DIALOGUE(an_endless_reply_is_garbled),
        DIALOGUE(the_enhanced_status_must_agree_with_the_code),
        DIALOGUE(stuffing_is_the_same_wherever_the_pieces_are_cut),
        DIALOGUE(a_leading_dot_is_found_at_every_offset_among_other_dots),
        DIALOGUE(helo_follows_a_refused_ehlo_and_commands_go_singly),
        DIALOGUE(the_next_envelope_shares_the_terminators_write),
        DIALOGUE(a_skipped_reply_is_noticed),
        DIALOGUE(replies_after_a_refused_sender_do_not_refuse_recipients),
        DIALOGUE(a_354_with_no_recipient_ends_the_connection),
        DIALOGUE(a_250_before_the_terminator_is_not_at_the_dot),
        DIALOGUE(a_4xx_to_the_terminator_ends_the_connection),
        DIALOGUE(nothing_said_before_tls_counts_after_it),
        DIALOGUE(text_behind_the_starttls_reply_ends_the_connection),
        DIALOGUE(a_refusal_that_quotes_the_secret_is_recorded_without_it),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
