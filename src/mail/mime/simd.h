/* Byte comparison on 32-byte blocks. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

constexpr int SIMD_WIDTH = 32;

/* Returns a mask in which bit N is set if `bytes[N]` equals `expected`. */
static inline uint32_t simd_match_byte(const char *bytes, char expected)
{
#ifdef __SSE2__
    __m128i all = _mm_set1_epi8(expected);
    __m128i low = _mm_cmpeq_epi8(_mm_loadu_si128((const void *)bytes), all);
    __m128i high = _mm_cmpeq_epi8(_mm_loadu_si128((const void *)(bytes + SIMD_WIDTH / 2)), all);
    return (uint32_t)_mm_movemask_epi8(low) | (uint32_t)_mm_movemask_epi8(high) << SIMD_WIDTH / 2;
#else
    uint32_t mask = 0;
    for (unsigned lane = 0; lane < SIMD_WIDTH; lane++)
        mask |= (uint32_t)(bytes[lane] == expected) << lane;
    return mask;
#endif
}

/* Returns a mask in which bit N is set if `bytes[N]` is a decimal digit. */
static inline uint32_t simd_match_digit(const char *bytes)
{
    uint32_t mask = 0;
#ifdef __SSE2__
    for (int offset = 0; offset < SIMD_WIDTH; offset += SIMD_WIDTH / 2) {
        __m128i half = _mm_loadu_si128((const void *)(bytes + offset));
        __m128i digits = _mm_and_si128(_mm_cmpgt_epi8(half, _mm_set1_epi8('0' - 1)),
                                       _mm_cmplt_epi8(half, _mm_set1_epi8('9' + 1)));
        mask |= (uint32_t)_mm_movemask_epi8(digits) << offset;
    }
#else
    for (unsigned lane = 0; lane < SIMD_WIDTH; lane++)
        mask |= (uint32_t)(bytes[lane] >= '0' && bytes[lane] <= '9') << lane;
#endif
    return mask;
}

/* Returns the index of the lowest set bit. `mask` must not be zero. */
static inline size_t simd_find_first(uint32_t mask)
{
    return (size_t)__builtin_ctz(mask);
}
