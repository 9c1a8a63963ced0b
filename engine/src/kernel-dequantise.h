// Weights as floats. ggml's own dequantisers are built for any processor, so the commonest types get loops here that
// the compiler vectorises for this one.
#pragma once

#include "ggml.h"

#include <immintrin.h>

#include <cstdint>
#include <cstring>

namespace engraft {

inline float half_at(const uint8_t * source) {
    uint16_t half;
    memcpy(&half, source, sizeof(half));
    return _cvtsh_ss(half);
}

template <typename Value>
__attribute__((always_inline)) inline void scale_bytes(int count, const Value * __restrict bytes, float scale, float less, float * __restrict out) {
#pragma omp simd
    for (int i = 0; i < count; ++i) {
        out[i] = scale*static_cast<int32_t>(bytes[i]) - less;
    }
}

// Two F16 factors, 12 bytes that hold a 6-bit scale and offset for each run of 32, and 128 bytes of nibbles.
inline void dequantise_q4_k(const uint8_t * __restrict source, float * __restrict out) {
    const float     scale = half_at(source), offset = half_at(source + 2);
    const uint8_t * six   = source + 4;
    uint8_t values[256];
    for (int pair = 0; pair < 4; ++pair) {
        for (int i = 0; i < 32; ++i) {
            values[64*pair + i]      = source[16 + 32*pair + i] & 15;
            values[64*pair + 32 + i] = source[16 + 32*pair + i] >> 4;
        }
    }
    for (int run = 0; run < 4; ++run) {
        scale_bytes(32, values + 32*run, scale*(six[run] & 63), offset*(six[run + 4] & 63), out + 32*run);
        scale_bytes(32, values + 128 + 32*run, scale*(six[run + 8] % 16 + six[run]/64*16),
                    offset*(six[run + 8]/16 + six[run + 4]/64*16), out + 128 + 32*run);
    }
}

// 128 bytes of low nibbles, 64 of high bit pairs, a signed scale for each run of 16, and an F16 factor.
inline void dequantise_q6_k(const uint8_t * __restrict source, float * __restrict out) {
    int8_t values[256];
    for (int run = 0; run < 8; ++run) {
        const uint8_t * low = source + run/4*64 + run % 2*32, * high = source + 128 + run/4*32;
        for (int i = 0; i < 32; ++i) {
            values[32*run + i] = (low[i] >> run/2 % 2*4 & 15) + (high[i] >> run % 4*2 & 3)*16 - 32;
        }
    }
    const float scale = half_at(source + 208);
    for (int run = 0; run < 16; ++run) {
        scale_bytes(16, values + 16*run, scale*static_cast<int8_t>(source[192 + run]), 0, out + 16*run);
    }
}

inline void dequantise(ggml_type type, const char * stored, float * out, int64_t count) {
    const uint8_t * source = reinterpret_cast<const uint8_t *>(stored);
    const float *   end    = out + count;
    switch (type) {
        case GGML_TYPE_Q8_0:
            for (; out < end; source += 34, out += 32) {
#if defined(__AVX512F__)
                for (int i = 0; i < 32; i += 16) {
                    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i *>(source + 2 + i));
                    _mm512_storeu_ps(out + i, _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(bytes))*half_at(source));
                }
#else
                for (int i = 0; i < 32; i += 8) {
                    const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i *>(source + 2 + i));
                    _mm256_storeu_ps(out + i, _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes))*half_at(source));
                }
#endif
            }
            return;
        case GGML_TYPE_Q4_K:
            for (; out < end; source += 144, out += 256) {
                dequantise_q4_k(source, out);
            }
            return;
        case GGML_TYPE_Q6_K:
            for (; out < end; source += 210, out += 256) {
                dequantise_q6_k(source, out);
            }
            return;
        default:
            ggml_get_type_traits(type)->to_float(source, out, count);
    }
}

inline void prefetch(const char * source, size_t size) {
    for (size_t at = 0; at < size + 63; at += 64) {
        __builtin_prefetch(source + at);
    }
}

} // namespace engraft
