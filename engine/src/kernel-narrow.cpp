// Products with quantised weights in 16-bit integers, which AVX2 multiplies faster than floats.
//
// Both operands are rounded in blocks of PANEL_DEPTH along the sum: the activations to 13 bits and the weights to 12,
// the most for which a block's sum cannot overflow. That is finer than the 8 bits of ggml's own products.

#include "kernel-tasks.h"

#if defined(__AVX2__) && defined(__F16C__) && !defined(__AVX512VNNI__)

#include "kernel-dequantise.h"

#include <cmath>

namespace {

using namespace engraft;

constexpr float   ROW_LIMIT = 4095, WEIGHT_LIMIT = 2047;
constexpr int64_t TILE_COLS = 16;
constexpr int64_t PAIRS     = PANEL_DEPTH/2;

static_assert(ROW_LIMIT*WEIGHT_LIMIT*PANEL_DEPTH < 2147483648.0);

// PANEL_DEPTH numbers along a row, two to a word.
struct block {
    int32_t pairs[PAIRS];
    float   scale;
};

// A panel's TILE_COLS columns, with the same pairs along the depth.
struct strip {
    alignas(64) int32_t pairs[PAIRS][TILE_COLS];
    alignas(64) float   scales[TILE_COLS];
};

__m256 magnitude(__m256 x) {
    return _mm256_andnot_ps(_mm256_set1_ps(-0.0f), x);
}

// Rounds `count` floats, which are followed by zeros up to a multiple of 16.
void narrow(const float * values, int64_t count, float limit, block & out) {
    __m256 top = _mm256_set1_ps(1e-30f), probe = _mm256_setzero_ps();
    for (int64_t i = 0; i < count; i += 8) {
        const __m256 x = magnitude(_mm256_loadu_ps(values + i));
        top   = _mm256_max_ps(top, x);
        probe = _mm256_or_ps(probe, _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    }
    float tops[8];
    _mm256_storeu_ps(tops, top);
    // A NaN must reach the result, where it is noticed.
    out.scale = _mm256_movemask_ps(probe) ? NAN : *std::max_element(tops, tops + 8)/limit;

    const __m256 inverse = _mm256_set1_ps(1/out.scale);
    for (int64_t i = 0; i < count; i += 16) {
        const __m256i low  = _mm256_cvtps_epi32(_mm256_loadu_ps(values + i)*inverse);
        const __m256i high = _mm256_cvtps_epi32(_mm256_loadu_ps(values + i + 8)*inverse);
        _mm256_storeu_si256(reinterpret_cast<__m256i *>(out.pairs + i/2),
                            _mm256_permute4x64_epi64(_mm256_packs_epi32(low, high), 0xd8));
    }
}

// For x · Wᵀ: the panel's columns are rows of W.
void pack_along(const ggml_tensor * w, const task & job, int64_t first, int64_t depth, float * values, strip * strips) {
    const char * source = job.matrix + job.column*w->nb[1] + ggml_row_size(w->type, first);
    const size_t size   = ggml_row_size(w->type, depth);
    block rounded;
    for (int64_t c = 0; c < job.columns; ++c, source += w->nb[1]) {
        prefetch(source + 4*w->nb[1], size);
        dequantise(w->type, source, values, depth);
        narrow(values, depth, WEIGHT_LIMIT, rounded);
        strip & s = strips[c/TILE_COLS];
        s.scales[c % TILE_COLS] = rounded.scale;
        for (int64_t p = 0; p < depth/2; ++p) {
            s.pairs[p][c % TILE_COLS] = rounded.pairs[p];
        }
    }
}

// For dy · W: the panel's depth runs over rows of W.
void pack_across(const ggml_tensor * w, const task & job, int64_t first, int64_t depth, float * values, strip * strips) {
    const char *  source = job.matrix + first*w->nb[1] + ggml_row_size(w->type, job.column);
    const size_t  size   = ggml_row_size(w->type, job.columns);
    const int64_t stride = job.columns;
    float * factors = values + PANEL_DEPTH*stride;

    std::fill_n(factors, stride, 1e-30f);
    for (int64_t n = 0; n < depth; ++n, source += w->nb[1]) {
        prefetch(source + 8*w->nb[1], size);
        dequantise(w->type, source, values + n*stride, stride);
        for (int64_t c = 0; c < stride; c += 8) {
            _mm256_store_ps(factors + c, _mm256_max_ps(_mm256_load_ps(factors + c), magnitude(_mm256_load_ps(values + n*stride + c))));
        }
    }
    std::fill_n(values + depth*stride, depth % 2*stride, 0.0f);
    for (int64_t c = 0; c < stride; ++c) {
        strips[c/TILE_COLS].scales[c % TILE_COLS] = factors[c]/WEIGHT_LIMIT;
        factors[c] = WEIGHT_LIMIT/factors[c];
    }
    for (int64_t n = 0; n < depth; n += 2) {
        for (int64_t c = 0; c < stride; c += 8) {
            const __m256  factor = _mm256_load_ps(factors + c);
            const __m256i even   = _mm256_cvtps_epi32(_mm256_load_ps(values + n*stride + c)*factor);
            const __m256i odd    = _mm256_cvtps_epi32(_mm256_load_ps(values + (n + 1)*stride + c)*factor);
            _mm256_store_si256(reinterpret_cast<__m256i *>(&strips[c/TILE_COLS].pairs[n/2][c % TILE_COLS]),
                               _mm256_blend_epi16(even, _mm256_slli_epi32(odd, 16), 0xaa));
        }
    }
}

// One row's sums in a tile.
struct sums {
    __m256i left = _mm256_setzero_si256(), right = _mm256_setzero_si256();

    // The tile needs every register, and left to itself the compiler reorders these and spills the sums.
    __attribute__((always_inline)) void add(const int32_t & x, __m256i w_left, __m256i w_right) {
        __m256i pair, product;
        asm("vpbroadcastd %[x], %[pair]\n"
            "vpmaddwd %[w_left], %[pair], %[product]\n"
            "vpmaddwd %[w_right], %[pair], %[pair]\n"
            "vpaddd %[product], %[left], %[left]\n"
            "vpaddd %[pair], %[right], %[right]"
            : [left] "+x"(left), [right] "+x"(right), [pair] "=&x"(pair), [product] "=&x"(product)
            : [x] "m"(x), [w_left] "x"(w_left), [w_right] "x"(w_right));
    }
};

void multiply_tile(const row * rows, int64_t n_rows, int64_t index, const strip & s, int64_t n_pairs, int64_t column, int64_t columns) {
    const block * x[TILE_ROWS];
    for (int64_t r = 0; r < TILE_ROWS; ++r) {
        x[r] = reinterpret_cast<const block *>(rows[std::min(r, n_rows - 1)].in) + index;
    }
    sums s0, s1, s2, s3, s4, s5; // not an array, which would live in memory
    for (int64_t p = 0; p < n_pairs; ++p) {
        const __m256i left  = _mm256_load_si256(reinterpret_cast<const __m256i *>(s.pairs[p]));
        const __m256i right = _mm256_load_si256(reinterpret_cast<const __m256i *>(s.pairs[p] + 8));
        s0.add(x[0]->pairs[p], left, right);
        s1.add(x[1]->pairs[p], left, right);
        s2.add(x[2]->pairs[p], left, right);
        s3.add(x[3]->pairs[p], left, right);
        s4.add(x[4]->pairs[p], left, right);
        s5.add(x[5]->pairs[p], left, right);
    }
    const __m256i totals[TILE_ROWS][2] = {
        { s0.left, s0.right }, { s1.left, s1.right }, { s2.left, s2.right },
        { s3.left, s3.right }, { s4.left, s4.right }, { s5.left, s5.right },
    };
    for (int64_t r = 0; r < n_rows; ++r) {
        for (int half = 0; half < 2; ++half) {
            float * out = rows[r].out + column + 8*half;
            const __m256 result = _mm256_cvtepi32_ps(totals[r][half])*(_mm256_load_ps(s.scales + 8*half)*x[r]->scale);
            if (columns == TILE_COLS) {
                _mm256_storeu_ps(out, index > 0 ? result + _mm256_loadu_ps(out) : result);
            } else {
                const __m256i inside = _mm256_cmpgt_epi32(_mm256_set1_epi32(columns - 8*half), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
                _mm256_maskstore_ps(out, inside, index > 0 ? result + _mm256_maskload_ps(out, inside) : result);
            }
        }
    }
}

void multiply_panel(const task & job, int64_t index, const strip * strips, int64_t n_strips, int64_t n_pairs) {
    for (int64_t r = 0; r < job.n_rows; r += TILE_ROWS) {
        for (int64_t s = 0; s < n_strips; ++s) {
            multiply_tile(job.rows + r, std::min<int64_t>(TILE_ROWS, job.n_rows - r), index, strips[s], n_pairs,
                          job.column + s*TILE_COLS, std::min(TILE_COLS, job.columns - s*TILE_COLS));
        }
    }
}

void multiply(const ggml_tensor * node, decltype(pack_along) pack, int64_t length, int64_t width, int ith, int nth) {
    run_tasks(node, width, ith, nth, [&](const task & job) {
        const int64_t n_strips = (job.columns + TILE_COLS - 1)/TILE_COLS;
        float * values = scratch((PANEL_DEPTH + 1)*width + n_strips*sizeof(strip)/sizeof(float));
        strip * strips = reinterpret_cast<strip *>(values + (PANEL_DEPTH + 1)*width);
        for (int64_t first = 0; first < length; first += PANEL_DEPTH) {
            const int64_t depth = std::min(PANEL_DEPTH, length - first);
            pack(node->src[0], job, first, depth, values, strips);
            multiply_panel(job, first/PANEL_DEPTH, strips, n_strips, (depth + 1)/2);
        }
    });
}

} // namespace

// Source: contiguous rows of N floats. Result: each row as ceil(N / 256) blocks of 129 words.
extern "C" void engraft_narrow(ggml_tensor * node, int ith, int nth, void *) {
    const ggml_tensor * x = node->src[0];
    const int64_t n_rows = ggml_nrows(x), length = x->ne[0];
    for (int64_t r = n_rows*ith/nth; r < n_rows*(ith + 1)/nth; ++r) {
        block * out = reinterpret_cast<block *>(static_cast<char *>(node->data) + r*node->nb[1]);
        for (int64_t first = 0; first < length; first += PANEL_DEPTH) {
            const float * values = static_cast<const float *>(x->data) + r*length + first;
            const int64_t count  = std::min(PANEL_DEPTH, length - first);
            if (count % 16) {
                float * padded = scratch(PANEL_DEPTH);
                std::fill(std::copy_n(values, count, padded), padded + PANEL_DEPTH, 0.0f);
                values = padded;
            }
            narrow(values, count, ROW_LIMIT, *out++);
        }
    }
}

extern "C" void engraft_narrow_gradient(ggml_tensor * node, int ith, int nth, void *) {
    engraft_narrow(node, ith, nth, nullptr);
}

// Sources of both: quantised W [K, N, ...], narrowed rows, and optionally the experts' ids.
// x · Wᵀ takes rows of K to rows of N, and dy · W takes rows of N to rows of K.
extern "C" void engraft_narrow_product(ggml_tensor * node, int ith, int nth, void *) {
    multiply(node, pack_along, node->src[0]->ne[0], 96, ith, nth);
}

extern "C" void engraft_narrow_transposed_product(ggml_tensor * node, int ith, int nth, void *) {
    multiply(node, pack_across, node->src[0]->ne[1], GGML_PAD(96, ggml_blck_size(node->src[0]->type)), ith, nth);
}

#endif
