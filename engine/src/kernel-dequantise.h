// Weights as floats. ggml's own dequantisers are built for any processor; these need AVX2 and F16C.
//
// Every type comes down to runs of 32 signed bytes, with a scale and an offset for each half of a run.
#pragma once

#include "ggml.h"

#define GGML_COMMON_DECL_CPP
#define GGML_COMMON_IMPL_CPP
#include "../ggml/src/ggml-common.h"

#include <immintrin.h>

#include <cstdint>
#include <cstring>

#define ENGRAFT_INLINE __attribute__((always_inline)) inline

namespace engraft {

template <typename Number>
ENGRAFT_INLINE Number number_at(const void * source) {
    Number number;
    memcpy(&number, source, sizeof(number));
    return number;
}

ENGRAFT_INLINE float   half_at(const void * source) { return _cvtsh_ss(number_at<uint16_t>(source)); }
ENGRAFT_INLINE __m256i run_at(const void * source) { return _mm256_loadu_si256(static_cast<const __m256i *>(source)); }
ENGRAFT_INLINE __m256i each(int byte) { return _mm256_set1_epi8(byte); }

// The `count` bits of each byte from bit `first` on.
ENGRAFT_INLINE __m256i bits(__m256i bytes, int first, int count) {
    return _mm256_srli_epi16(bytes, first) & each((1 << count) - 1);
}

// The low nibbles of 16 bytes, and then the high ones.
ENGRAFT_INLINE __m256i nibbles(const uint8_t * source) {
    const __m128i bytes = number_at<__m128i>(source);
    return _mm256_set_m128i(_mm_srli_epi16(bytes, 4), bytes) & each(15);
}

// A byte of ones for each bit that is set.
ENGRAFT_INLINE __m256i spread(uint32_t word) {
    const __m256i which = _mm256_setr_epi64x(0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303);
    const __m256i bit   = _mm256_set1_epi64x(0x8040201008040201);
    return _mm256_cmpeq_epi8(_mm256_shuffle_epi8(_mm256_set1_epi32(word), which) & bit, bit);
}

ENGRAFT_INLINE __m256i looked_up(const int8_t * table, __m256i indices) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(number_at<__m128i>(table)), indices);
}

ENGRAFT_INLINE __m256i negated(__m256i bytes, uint32_t signs) {
    return _mm256_sign_epi8(bytes, spread(signs) | each(1));
}

// Four groups of seven signs; the eighth of each makes its count even.
ENGRAFT_INLINE uint32_t even_signs(uint32_t word) {
    return ksigns_iq2xs[word & 127] | ksigns_iq2xs[word >> 7 & 127] << 8 | ksigns_iq2xs[word >> 14 & 127] << 16 |
           uint32_t(ksigns_iq2xs[word >> 21 & 127]) << 24;
}

// A run from the points of a grid. Separate loads are faster than a gather on most processors.
template <typename Index>
ENGRAFT_INLINE __m256i points(const uint64_t * grid, const Index & index) {
    return _mm256_setr_epi64x(grid[index(0)], grid[index(1)], grid[index(2)], grid[index(3)]);
}

template <typename Index>
ENGRAFT_INLINE __m256i points(const uint32_t * grid, const Index & index) {
    const auto point = [&](int i) { return _mm256_set1_epi32(grid[index(i)]); };
    return _mm256_blend_epi32(
        _mm256_blend_epi32(_mm256_blend_epi32(point(0), point(1), 2),  _mm256_blend_epi32(point(2), point(3), 8), 12),
        _mm256_blend_epi32(_mm256_blend_epi32(point(4), point(5), 32), _mm256_blend_epi32(point(6), point(7), 128), 192), 240);
}

ENGRAFT_INLINE void put_half(float * out, __m128i bytes, float scale, float offset) {
#if defined(__AVX512F__)
    _mm512_storeu_ps(out, _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(bytes))*scale + offset);
#else
    _mm256_storeu_ps(out,     _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes))*scale + offset);
    _mm256_storeu_ps(out + 8, _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_unpackhi_epi64(bytes, bytes)))*scale + offset);
#endif
}

// Adding -0 costs nothing, since it changes no float.
ENGRAFT_INLINE void put(float * out, __m256i bytes, float scale, float scale_2, float offset = -0.0f, float offset_2 = -0.0f) {
    put_half(out,      _mm256_castsi256_si128(bytes),      scale,   offset);
    put_half(out + 16, _mm256_extracti128_si256(bytes, 1), scale_2, offset_2);
}

ENGRAFT_INLINE void put(float * out, __m256i bytes, float scale) {
    put(out, bytes, scale, scale);
}

//
// One run of each type's block. Q4_1, Q5_1, Q4_K and Q5_K start with a factor and an offset, in F16.
//

ENGRAFT_INLINE void unpack(const block_q8_0 & b, int, float * out) {
    put_half(out,      number_at<__m128i>(b.qs),      half_at(&b.d), -0.0f);
    put_half(out + 16, number_at<__m128i>(b.qs + 16), half_at(&b.d), -0.0f);
}

ENGRAFT_INLINE void unpack(const block_q4_0 & b, int, float * out) {
    put(out, _mm256_sub_epi8(nibbles(b.qs), each(8)), half_at(&b.d));
}

ENGRAFT_INLINE void unpack(const block_q5_0 & b, int, float * out) {
    put(out, nibbles(b.qs) | (~spread(number_at<uint32_t>(b.qh)) & each(-16)), half_at(&b.d));
}

template <typename Block>
ENGRAFT_INLINE void put_with_offset(const Block & b, __m256i bytes, float * out, float scale = 1, float offset = 1) {
    scale  *= half_at(&b);
    offset *= half_at(reinterpret_cast<const char *>(&b) + 2);
    put(out, bytes, scale, scale, offset, offset);
}

ENGRAFT_INLINE void unpack(const block_q4_1 & b, int, float * out) {
    put_with_offset(b, nibbles(b.qs), out);
}

ENGRAFT_INLINE void unpack(const block_q5_1 & b, int, float * out) {
    put_with_offset(b, nibbles(b.qs) | (spread(number_at<uint32_t>(b.qh)) & each(16)), out);
}

ENGRAFT_INLINE void unpack(const block_iq4_nl & b, int, float * out) {
    put(out, looked_up(kvalues_iq4nl, nibbles(b.qs)), half_at(&b.d));
}

// The table holds twice the values, and the exponent is biased by 127.
ENGRAFT_INLINE void unpack(const block_mxfp4 & b, int, float * out) {
    const uint32_t power = b.e ? uint32_t(b.e) << 23 : 1 << 22;
    put(out, looked_up(kvalues_fp4, nibbles(b.qs)), 0.5f*number_at<float>(&power));
}

ENGRAFT_INLINE void unpack(const block_q2_K & b, int run, float * out) {
    const float scale = half_at(&b.data.data.d), offset = -half_at(&b.data.data.dmin);
    const int   first = b.scales[2*run], second = b.scales[2*run + 1];
    put(out, bits(run_at(b.qs + run/4*32), run % 4*2, 2), scale*(first % 16), scale*(second % 16), offset*(first/16), offset*(second/16));
}

ENGRAFT_INLINE void unpack(const block_q3_K & b, int run, float * out) {
    const auto scale = [&](int i) {
        return half_at(&b.d)*((b.scales[i % 8] >> i/8*4 & 15) + (b.scales[8 + i % 4] >> i/4*2 & 3)*16 - 32);
    };
    const __m256i values = bits(run_at(b.qs + run/4*32), run % 4*2, 2) | _mm256_slli_epi16(bits(run_at(b.hmask), run, 1), 2);
    put(out, _mm256_sub_epi8(values, each(4)), scale(2*run), scale(2*run + 1));
}

// Q4_K and Q5_K hold a 6-bit scale and offset for each run, in 12 bytes.
template <typename Block>
ENGRAFT_INLINE void put_with_six_bits(const Block & b, int run, __m256i high, float * out) {
    const uint8_t * six = b.scales + run % 4;
    const int scale  = run < 4 ? six[0] % 64 : six[8] % 16 + six[0]/64*16;
    const int offset = run < 4 ? six[4] % 64 : six[8]/16 + six[4]/64*16;
    put_with_offset(b, bits(run_at(b.qs + run/2*32), run % 2*4, 4) | high, out, scale, -offset);
}

ENGRAFT_INLINE void unpack(const block_q4_K & b, int run, float * out) {
    put_with_six_bits(b, run, each(0), out);
}

ENGRAFT_INLINE void unpack(const block_q5_K & b, int run, float * out) {
    put_with_six_bits(b, run, _mm256_slli_epi16(bits(run_at(b.qh), run, 1), 4), out);
}

ENGRAFT_INLINE void unpack(const block_q6_K & b, int run, float * out) {
    const __m256i low  = bits(run_at(b.ql + run/4*64 + run % 2*32), run/2 % 2*4, 4);
    const __m256i high = _mm256_slli_epi16(bits(run_at(b.qh + run/4*32), run % 4*2, 2), 4);
    put(out, _mm256_sub_epi8(low | high, each(32)), half_at(&b.d)*b.scales[2*run], half_at(&b.d)*b.scales[2*run + 1]);
}

ENGRAFT_INLINE void unpack(const block_iq4_xs & b, int run, float * out) {
    const int scale = (b.scales_l[run/2] >> run % 2*4 & 15) + (b.scales_h >> 2*run & 3)*16 - 32;
    put(out, looked_up(kvalues_iq4nl, nibbles(b.qs + 16*run)), half_at(&b.d)*scale);
}

// The scales of the types with a grid are the odd numbers.
ENGRAFT_INLINE float odd(uint32_t field, uint32_t mask) {
    return int(2*(field & mask) + 1);
}

ENGRAFT_INLINE void unpack(const block_iq3_s & b, int run, float * out) {
    const __m256i values = points(iq3s_grid, [&](int i) { return b.qs[8*run + i] | (b.qh[run] << (8 - i) & 256); });
    put(out, negated(values, number_at<uint32_t>(b.signs + 4*run)), half_at(&b.d)*odd(b.scales[run/2] >> run % 2*4, 15));
}

ENGRAFT_INLINE void unpack(const block_iq3_xxs & b, int run, float * out) {
    const uint32_t rest   = number_at<uint32_t>(b.qs + 64 + 4*run);
    const __m256i  values = points(iq3xxs_grid, [&](int i) { return b.qs[8*run + i]; });
    put(out, negated(values, even_signs(rest)), half_at(&b.d)/4*odd(rest >> 28, 15));
}

ENGRAFT_INLINE void unpack(const block_iq2_xxs & b, int run, float * out) {
    const uint32_t indices = number_at<uint32_t>(b.qs + 4*run), rest = number_at<uint32_t>(b.qs + 4*run + 2);
    const __m256i  values  = points(iq2xxs_grid, [&](int i) { return indices >> 8*i & 255; });
    put(out, negated(values, even_signs(rest)), half_at(&b.d)/8*odd(rest >> 28, 15));
}

ENGRAFT_INLINE void unpack(const block_iq2_xs & b, int run, float * out) {
    const uint16_t * words  = b.qs + 4*run;
    const uint32_t   signs  = even_signs(words[0] >> 9 | words[1] >> 9 << 7 | words[2] >> 9 << 14 | words[3] >> 9 << 21);
    const __m256i    values = points(iq2xs_grid, [&](int i) { return words[i] & 511; });
    put(out, negated(values, signs), half_at(&b.d)/8*odd(b.scales[run], 15), half_at(&b.d)/8*odd(b.scales[run] >> 4, 15));
}

ENGRAFT_INLINE void unpack(const block_iq2_s & b, int run, float * out) {
    const __m256i values = points(iq2s_grid, [&](int i) { return b.qs[4*run + i] | (b.qh[run] >> 2*i & 3) << 8; });
    put(out, negated(values, number_at<uint32_t>(b.qs + 32 + 4*run)),
        half_at(&b.d)/8*odd(b.scales[run], 15), half_at(&b.d)/8*odd(b.scales[run] >> 4, 15));
}

// The 1-bit types move their points, of -1, 0 and 1, by an eighth up or down. This counts in eighths.
ENGRAFT_INLINE __m256i in_eighths(__m256i values, __m256i downwards) {
    return _mm256_add_epi8(_mm256_sign_epi8(each(8), values), downwards | each(1));
}

ENGRAFT_INLINE void unpack(const block_iq1_s & b, int run, float * out) {
    const __m256i values = points(iq1s_grid, [&](int i) { return b.qs[4*run + i] | (b.qh[run] >> 3*i & 7) << 8; });
    put(out, in_eighths(values, each(-(b.qh[run] >> 15))), half_at(&b.d)/8*odd(b.qh[run] >> 12, 7));
}

// Its F16 factor is spread over the top nibbles of the four words of scales.
ENGRAFT_INLINE void unpack(const block_iq1_m & b, int run, float * out) {
    const uint64_t words  = number_at<uint64_t>(b.scales);
    const float    factor = _cvtsh_ss((words >> 12 & 0xf) | (words >> 24 & 0xf0) | (words >> 36 & 0xf00) | (words >> 48 & 0xf000))/8;
    const uint32_t scales = words >> (run/2*16 + run % 2*6), high = number_at<uint16_t>(b.qh + 2*run);
    const __m256i  values = points(iq1s_grid, [&](int i) { return b.qs[4*run + i] | (high >> 4*i & 7) << 8; });
    const __m256i  flags  = _mm256_setr_epi64x(0x8, 0x80, 0x800, 0x8000);
    put(out, in_eighths(values, _mm256_cmpeq_epi64(_mm256_set1_epi64x(high) & flags, flags)), factor*odd(scales, 7), factor*odd(scales >> 3, 7));
}

template <typename Block, int RUNS = QK_K/32>
void unpack_all(const char * __restrict source, float * __restrict out, int64_t count) {
    for (const float * end = out + count; out < end; source += sizeof(Block), out += 32*RUNS) {
#pragma GCC unroll 8
        for (int run = 0; run < RUNS; ++run) {
            unpack(*reinterpret_cast<const Block *>(source), run, out + 32*run);
        }
    }
}

#if defined(__AVX512F__)
// The commonest type. A run's 16 possible values fill one register, in which each nibble is looked up.
template <>
inline void unpack_all<block_q4_K>(const char * __restrict source, float * __restrict out, int64_t count) {
    const __m512 levels = _mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    for (const float * end = out + count; out < end; source += sizeof(block_q4_K), out += QK_K) {
        const block_q4_K & b = *reinterpret_cast<const block_q4_K *>(source);
        const auto     word = [&](int i) { return number_at<uint32_t>(b.scales + 4*i); };
        const auto     last = [&](int i) { return (word(2) >> 4*i & 0x0f0f0f0f) | (word(i) >> 2 & 0x30303030); };
        const __m128i  six  = _mm_setr_epi32(word(0) & 0x3f3f3f3f, last(0), word(1) & 0x3f3f3f3f, last(1));
        const __m512   both = _mm512_mask_blend_ps(0xff00, _mm512_set1_ps(half_at(source)), _mm512_set1_ps(-half_at(source + 2)));
        alignas(64) float factors[16]; // the runs' scales, and then their offsets
        _mm512_store_ps(factors, _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(six))*both);
        asm("" : "+m"(factors)); // so that they are broadcast from memory, which costs no shuffle
#pragma GCC unroll 8
        for (int half = 0; half < 8; ++half) {
            const int     run   = half/2*2;
            const __m512i bytes = _mm512_cvtepu8_epi32(number_at<__m128i>(b.qs + 16*half));
            float * to = out + 32*run + half % 2*16;
            _mm512_storeu_ps(to,      _mm512_permutexvar_ps(bytes, levels*factors[run] + factors[8 + run]));
            _mm512_storeu_ps(to + 32, _mm512_permutexvar_ps(_mm512_srli_epi32(bytes, 4), levels*factors[run + 1] + factors[9 + run]));
        }
    }
}
#endif

inline void dequantise(ggml_type type, const char * source, float * out, int64_t count) {
    switch (type) {
        case GGML_TYPE_Q4_0:    return unpack_all<block_q4_0, 1>  (source, out, count);
        case GGML_TYPE_Q4_1:    return unpack_all<block_q4_1, 1>  (source, out, count);
        case GGML_TYPE_Q5_0:    return unpack_all<block_q5_0, 1>  (source, out, count);
        case GGML_TYPE_Q5_1:    return unpack_all<block_q5_1, 1>  (source, out, count);
        case GGML_TYPE_Q8_0:    return unpack_all<block_q8_0, 1>  (source, out, count);
        case GGML_TYPE_IQ4_NL:  return unpack_all<block_iq4_nl, 1>(source, out, count);
        case GGML_TYPE_MXFP4:   return unpack_all<block_mxfp4, 1> (source, out, count);
        case GGML_TYPE_Q2_K:    return unpack_all<block_q2_K>     (source, out, count);
        case GGML_TYPE_Q3_K:    return unpack_all<block_q3_K>     (source, out, count);
        case GGML_TYPE_Q4_K:    return unpack_all<block_q4_K>     (source, out, count);
        case GGML_TYPE_Q5_K:    return unpack_all<block_q5_K>     (source, out, count);
        case GGML_TYPE_Q6_K:    return unpack_all<block_q6_K>     (source, out, count);
        case GGML_TYPE_IQ1_S:   return unpack_all<block_iq1_s>    (source, out, count);
        case GGML_TYPE_IQ1_M:   return unpack_all<block_iq1_m>    (source, out, count);
        case GGML_TYPE_IQ2_XXS: return unpack_all<block_iq2_xxs>  (source, out, count);
        case GGML_TYPE_IQ2_XS:  return unpack_all<block_iq2_xs>   (source, out, count);
        case GGML_TYPE_IQ2_S:   return unpack_all<block_iq2_s>    (source, out, count);
        case GGML_TYPE_IQ3_XXS: return unpack_all<block_iq3_xxs>  (source, out, count);
        case GGML_TYPE_IQ3_S:   return unpack_all<block_iq3_s>    (source, out, count);
        case GGML_TYPE_IQ4_XS:  return unpack_all<block_iq4_xs>   (source, out, count);
        default:                return ggml_get_type_traits(type)->to_float(source, out, count);
    }
}

inline void prefetch(const char * source, size_t size) {
    for (size_t at = 0; at < size + 63; at += 64) {
        __builtin_prefetch(source + at);
    }
}

} // namespace engraft
