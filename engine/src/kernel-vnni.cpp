// The kernels of kernel-narrow.cpp, for AVX-512 VNNI, which multiplies two 16-bit or four 8-bit numbers to a word.
//
// The forward product keeps 16 bits, since its rounding moves the point at which the gradient is taken. Rounding in
// the backward product only adds noise to the gradient, so that one uses 8.

#include "kernel-tasks.h"

#if defined(__AVX512VNNI__)

#include "kernel-dequantise.h"

#include <cmath>

namespace {

using namespace engraft;

constexpr int64_t LANES = 16, WORDS = PANEL_DEPTH/2, ROWS = 6;

// PANEL_DEPTH numbers along a row. With 8 bits they fill half of the words, and the next word holds -128 times their
// sum, which undoes the 128 that is added to the weights to make them unsigned.
struct block {
    int32_t words[WORDS];
    float   scale;
};

// A panel's LANES columns, with the same words along the depth.
struct strip {
    __m512i words[WORDS];
    __m512  scales;
};

__mmask16 first_lanes(int64_t count) {
    return (1u << std::clamp<int64_t>(count, 0, LANES)) - 1;
}

// The larger magnitude. Compared as integers a NaN is the largest, so it reaches the result, where it is noticed.
ENGRAFT_INLINE __m512 larger(__m512 top, __m512 x) {
    return _mm512_castsi512_ps(_mm512_max_epu32(_mm512_castps_si512(top), _mm512_castps_si512(_mm512_abs_ps(x))));
}

// x * factor + offset, rounded, in the low 23 bits, if it is positive: from 2^23 on, a float has no bits for fractions.
ENGRAFT_INLINE __m512i rounded(__m512 x, __m512 factor, float offset = 1 << 16) {
    return _mm512_castps_si512(_mm512_fmadd_ps(x, factor, _mm512_set1_ps((1 << 23) + offset)));
}

// Rounds `count` floats to numbers of 32/PER_WORD bits, followed by zeros. Gives their scale.
// With 16 bits, numbers that are LANES apart share a word. That serves, since weights and rows are packed alike.
template <int PER_WORD>
ENGRAFT_INLINE float narrow_some(const float * values, int64_t count, float limit, int32_t * words) {
    __m512 x[PANEL_DEPTH/LANES], tops[2] = { _mm512_set1_ps(1e-30f), _mm512_setzero_ps() };
#pragma GCC unroll 16
    for (int i = 0; i < PANEL_DEPTH/LANES; ++i) {
        x[i]        = _mm512_maskz_loadu_ps(first_lanes(count - i*LANES), values + i*LANES);
        tops[i % 2] = larger(tops[i % 2], x[i]);
    }
    const uint32_t top    = _mm512_reduce_max_epu32(_mm512_castps_si512(larger(tops[0], tops[1])));
    const __m512   factor = _mm512_set1_ps(limit/number_at<float>(&top));
    __m512i total = _mm512_setzero_si512();
#pragma GCC unroll 8
    for (int i = 0; i < PANEL_DEPTH/LANES; i += PER_WORD) {
        __m512i packed;
        if constexpr (PER_WORD == 2) {
            packed = _mm512_mask_blend_epi16(0xaaaaaaaa, rounded(x[i], factor), _mm512_slli_epi32(rounded(x[i + 1], factor), 16));
        } else {
            const auto pair = [&](int j) { return _mm512_packs_epi32(_mm512_cvtps_epi32(x[j]*factor), _mm512_cvtps_epi32(x[j + 1]*factor)); };
            const __m512i in_order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            packed = _mm512_permutexvar_epi32(in_order, _mm512_packs_epi16(pair(i), pair(i + 2)));
            total  = _mm512_dpbusd_epi32(total, _mm512_set1_epi8(-128), packed);
        }
        _mm512_storeu_si512(words + i*LANES/PER_WORD, packed);
    }
    if constexpr (PER_WORD == 4) {
        words[WORDS/2] = -_mm512_reduce_add_epi32(total);
    }
    return number_at<float>(&top)*(1/limit);
}

// A whole block needs no masks.
template <int PER_WORD>
ENGRAFT_INLINE float narrow(const float * values, int64_t count, float limit, int32_t * words) {
    return count == PANEL_DEPTH ? narrow_some<PER_WORD>(values, PANEL_DEPTH, limit, words) : narrow_some<PER_WORD>(values, count, limit, words);
}

// Each round interleaves the first eight rows with the last eight; after four, rows have become columns.
void transpose(__m512i (& rows)[LANES]) {
    const __m512i low  = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
#pragma GCC unroll 4
    for (int round = 0; round < 4; ++round) {
        __m512i next[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) {
            next[2*i]     = _mm512_permutex2var_epi32(rows[i], low,  rows[i + 8]);
            next[2*i + 1] = _mm512_permutex2var_epi32(rows[i], high, rows[i + 8]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; ++i) {
            rows[i] = next[i];
        }
    }
}

// For x · Wᵀ: the panel's columns are rows of W. Weights get 12 bits and rows 13, the most that cannot overflow.
void pack_along(const ggml_tensor * w, const task & job, int64_t first, int64_t depth, float * values, strip * strips) {
    const char * source = job.matrix + job.column*w->nb[1] + ggml_row_size(w->type, first);
    const size_t size   = ggml_row_size(w->type, depth);
    alignas(64) int32_t words[LANES][WORDS];
    for (int64_t c = 0; c < job.columns; c += LANES, ++strips) {
        alignas(64) float scales[LANES] = {};
        for (int64_t lane = 0; lane < std::min(LANES, job.columns - c); ++lane, source += w->nb[1]) {
            prefetch(source + LANES*w->nb[1], size);
            dequantise(w->type, source, values, depth);
            scales[lane] = narrow<2>(values, depth, 2047, words[lane]);
        }
        strips->scales = _mm512_load_ps(scales);
        for (int64_t word = 0; word < depth/2; word += LANES) {
            __m512i square[LANES];
#pragma GCC unroll 16
            for (int lane = 0; lane < LANES; ++lane) {
                square[lane] = _mm512_load_si512(words[lane] + word);
            }
            transpose(square);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; ++i) {
                strips->words[word + i] = square[i];
            }
        }
    }
}

// For dy · W: the panel's depth runs over rows of W. A quantised row's length is a multiple of LANES.
void pack_across(const ggml_tensor * w, const task & job, int64_t first, int64_t depth, float * values, strip * strips) {
    const char *  source = job.matrix + first*w->nb[1] + ggml_row_size(w->type, job.column);
    const size_t  size   = ggml_row_size(w->type, job.columns);
    const int64_t stride = job.columns, n_strips = stride/LANES;
    for (int64_t s = 0; s < n_strips; ++s) {
        strips[s].scales = _mm512_set1_ps(1e-30f);
    }
    const auto at = [&](int64_t n, int64_t s) { return _mm512_load_ps(values + n*stride + s*LANES); };
    std::fill_n(values + depth*stride, (-depth & 3)*stride, 0.0f);
    for (int64_t n = 0; n < depth; n += 4) {
        for (int64_t i = n; i < std::min(n + 4, depth); ++i, source += w->nb[1]) {
            prefetch(source + LANES*w->nb[1], size);
            dequantise(w->type, source, values + i*stride, stride);
        }
        for (int64_t s = 0; s < n_strips; ++s) {
            strips[s].scales = larger(larger(larger(larger(strips[s].scales, at(n, s)), at(n + 1, s)), at(n + 2, s)), at(n + 3, s));
        }
    }
    for (int64_t s = 0; s < n_strips; ++s) {
        strips[s].scales = 127/strips[s].scales;
    }
    for (int64_t n = 0; n < depth; n += 4) {
        for (int64_t s = 0; s < n_strips; ++s) {
            const auto byte = [&](int i) { return rounded(at(n + i, s), strips[s].scales, 128); };
            strips[s].words[n/4] = (byte(0) & _mm512_set1_epi32(255)) | _mm512_slli_epi32(byte(1), 8) |
                                   _mm512_slli_epi32(byte(2), 16) | _mm512_slli_epi32(byte(3), 24);
        }
    }
    for (int64_t s = 0; s < n_strips; ++s) {
        strips[s].scales = 1/strips[s].scales;
    }
}

// One row's sums in a tile, which spans several strips. An array would live in memory.
template <int PER_WORD, int STRIPS>
struct sums {
    __m512i first = _mm512_setzero_si512();
    sums<PER_WORD, STRIPS - 1> rest;

    __attribute__((always_inline)) void add(__m512i word, const strip * s, int64_t p) {
        first = PER_WORD == 2 ? _mm512_dpwssd_epi32(first, s->words[p], word) : _mm512_dpbusd_epi32(first, s->words[p], word);
        rest.add(word, s + 1, p);
    }

    __attribute__((always_inline)) void store(float * out, int64_t columns, const strip * s, const block & x, bool accumulate) const {
        const __mmask16 inside = first_lanes(columns);
        const __m512i   total  = PER_WORD == 2 ? first : _mm512_add_epi32(first, _mm512_set1_epi32(x.words[WORDS/2]));
        const __m512    result = _mm512_maskz_cvtepi32_ps(inside, total)*(s->scales*x.scale);
        _mm512_mask_storeu_ps(out, inside, accumulate ? result + _mm512_maskz_loadu_ps(inside, out) : result);
        rest.store(out + LANES, columns - LANES, s + 1, x, accumulate);
    }
};

template <int PER_WORD>
struct sums<PER_WORD, 0> {
    void add(__m512i, const strip *, int64_t) {}
    void store(float *, int64_t, const strip *, const block &, bool) const {}
};

template <int PER_WORD, int STRIPS>
void multiply_tile(const row * rows, int64_t n_rows, int64_t index, const strip * strips, int64_t n_words, int64_t column, int64_t columns) {
    const auto in = [&](int64_t r) { return reinterpret_cast<const block *>(rows[std::min(r, n_rows - 1)].in) + index; };
    const block * x[ROWS];
    for (int64_t r = 0; r < ROWS; ++r) {
        x[r] = in(r);
        // The rows lie too far apart for the processor to see what comes next.
        for (int64_t s = 0; s < STRIPS; ++s) {
            __builtin_prefetch(rows[std::min(r, n_rows - 1)].out + column + s*LANES, 1);
        }
        prefetch(reinterpret_cast<const char *>(in(r + ROWS)), 4*n_words);
        __builtin_prefetch(&in(r + ROWS)->scale);
    }
    sums<PER_WORD, STRIPS> s0, s1, s2, s3, s4, s5;
    for (int64_t p = 0; p < n_words; ++p) {
        s0.add(_mm512_set1_epi32(x[0]->words[p]), strips, p);
        s1.add(_mm512_set1_epi32(x[1]->words[p]), strips, p);
        s2.add(_mm512_set1_epi32(x[2]->words[p]), strips, p);
        s3.add(_mm512_set1_epi32(x[3]->words[p]), strips, p);
        s4.add(_mm512_set1_epi32(x[4]->words[p]), strips, p);
        s5.add(_mm512_set1_epi32(x[5]->words[p]), strips, p);
    }
    const sums<PER_WORD, STRIPS> totals[ROWS] = { s0, s1, s2, s3, s4, s5 };
    for (int64_t r = 0; r < std::min(ROWS, n_rows); ++r) {
        totals[r].store(rows[r].out + column, columns, strips, *x[r], index > 0);
    }
}

template <int PER_WORD>
void multiply(const ggml_tensor * node, decltype(pack_along) pack, int64_t length, int64_t width, int ith, int nth) {
    constexpr decltype(&multiply_tile<PER_WORD, 1>) tiles[] = {
        multiply_tile<PER_WORD, 1>, multiply_tile<PER_WORD, 2>, multiply_tile<PER_WORD, 3>, multiply_tile<PER_WORD, 4>,
    };
    run_tasks(node, width, ith, nth, [&](const task & job) {
        const int64_t n_strips = (job.columns + LANES - 1)/LANES;
        float * values = scratch(PANEL_DEPTH*width + n_strips*sizeof(strip)/sizeof(float));
        strip * strips = reinterpret_cast<strip *>(values + PANEL_DEPTH*width);
        for (int64_t first = 0; first < length; first += PANEL_DEPTH) {
            const int64_t depth = std::min(PANEL_DEPTH, length - first);
            pack(node->src[0], job, first, depth, values, strips);
            for (int64_t s = 0, span; s < n_strips; s += span) {
                span = (n_strips - s) % 3 ? std::min<int64_t>(4, n_strips - s) : 3;
                for (int64_t r = 0; r < job.n_rows; r += ROWS) {
                    tiles[span - 1](job.rows + r, job.n_rows - r, first/PANEL_DEPTH, strips + s,
                                    GGML_PAD(depth, PER_WORD == 2 ? 2*LANES : 4)/PER_WORD, job.column + s*LANES, job.columns - s*LANES);
                }
            }
        }
    });
}

template <int PER_WORD>
void narrow_rows(ggml_tensor * node, float limit, int ith, int nth) {
    const ggml_tensor * x = node->src[0];
    const int64_t n_rows = ggml_nrows(x), length = x->ne[0];
    for (int64_t r = n_rows*ith/nth; r < n_rows*(ith + 1)/nth; ++r) {
        block * out = reinterpret_cast<block *>(static_cast<char *>(node->data) + r*node->nb[1]);
        for (int64_t first = 0; first < length; first += PANEL_DEPTH, ++out) {
            const float * values = static_cast<const float *>(x->data) + r*length + first;
            out->scale = narrow<PER_WORD>(values, std::min(PANEL_DEPTH, length - first), limit, out->words);
        }
    }
}

} // namespace

extern "C" void engraft_narrow(ggml_tensor * node, int ith, int nth, void *) {
    narrow_rows<2>(node, 4095, ith, nth);
}

extern "C" void engraft_narrow_gradient(ggml_tensor * node, int ith, int nth, void *) {
    narrow_rows<4>(node, 127, ith, nth);
}

extern "C" void engraft_narrow_product(ggml_tensor * node, int ith, int nth, void *) {
    multiply<2>(node, pack_along, node->src[0]->ne[0], 96, ith, nth);
}

extern "C" void engraft_narrow_transposed_product(ggml_tensor * node, int ith, int nth, void *) {
    multiply<4>(node, pack_across, node->src[0]->ne[1], GGML_PAD(96, ggml_blck_size(node->src[0]->type)), ith, nth);
}

#endif
