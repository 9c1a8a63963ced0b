// dy · W in F32, for W of any type: the backward pass of MUL_MAT and MUL_MAT_ID on the CPU.
//
// ggml multiplies along a matrix's rows, which is also how it quantises them; this product runs across the rows. So a
// panel of W is dequantised into the cache, and used for every token before the next one is.

#include "kernel-tasks.h"

#include <cstring>

namespace {

using namespace engraft;

#if defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
using floats = float __attribute__((vector_size(4*LANES), aligned(4), may_alias));

constexpr int TILE_COLS = 2*LANES;

template <int ROWS>
void multiply_tile(const row * rows, size_t dy_offset, size_t dy_step, const float * panel, int64_t depth,
                   int64_t column, int64_t columns, bool accumulate) {
    floats sums[ROWS][2] = {};
    const char * dy[ROWS];
    for (int r = 0; r < ROWS; ++r) {
        dy[r] = rows[r].in + dy_offset;
    }
    for (size_t n = 0, at = 0; n < (size_t) depth; ++n, at += dy_step) {
        const floats left  = *reinterpret_cast<const floats *>(panel + n*TILE_COLS);
        const floats right = *reinterpret_cast<const floats *>(panel + n*TILE_COLS + LANES);
        for (int r = 0; r < ROWS; ++r) {
            const float factor = *reinterpret_cast<const float *>(dy[r] + at);
            sums[r][0] += left*factor;
            sums[r][1] += right*factor;
        }
    }
    float result[ROWS][TILE_COLS];
    for (int r = 0; r < ROWS; ++r) {
        *reinterpret_cast<floats *>(result[r])         = sums[r][0];
        *reinterpret_cast<floats *>(result[r] + LANES) = sums[r][1];
    }
    for (int r = 0; r < ROWS; ++r) {
        float * dx = rows[r].out + column;
        for (int64_t c = 0; c < columns; ++c) {
            dx[c] = accumulate ? dx[c] + result[r][c] : result[r][c];
        }
    }
}

constexpr decltype(&multiply_tile<1>) TILES[TILE_ROWS] = {
    multiply_tile<1>, multiply_tile<2>, multiply_tile<3>, multiply_tile<4>, multiply_tile<5>, multiply_tile<6>,
};

void multiply(const ggml_tensor * w, size_t dy_step, const task & job) {
    const int64_t n_tiles = (job.columns + TILE_COLS - 1)/TILE_COLS;
    const ggml_to_float_t to_float = ggml_get_type_traits(w->type)->to_float;
    const char * matrix = job.matrix + ggml_row_size(w->type, job.column);

    float * line  = scratch((PANEL_DEPTH + 1)*n_tiles*TILE_COLS);
    float * panel = line + n_tiles*TILE_COLS;
    std::fill(line, panel, 0.0f);

    for (int64_t first = 0; first < w->ne[1]; first += PANEL_DEPTH) {
        const int64_t depth = std::min(PANEL_DEPTH, w->ne[1] - first);
        for (int64_t n = 0; n < depth; ++n) {
            const char * source = matrix + (first + n)*w->nb[1];
            if (w->type == GGML_TYPE_F32) {
                memcpy(line, source, job.columns*sizeof(float));
            } else {
                to_float(source, line, job.columns);
            }
            for (int64_t t = 0; t < n_tiles; ++t) {
                memcpy(panel + (t*depth + n)*TILE_COLS, line + t*TILE_COLS, TILE_COLS*sizeof(float));
            }
        }
        for (int64_t r = 0; r < job.n_rows; r += TILE_ROWS) {
            const auto tile = TILES[std::min<int64_t>(TILE_ROWS, job.n_rows - r) - 1];
            for (int64_t t = 0; t < n_tiles; ++t) {
                tile(job.rows + r, first*dy_step, dy_step, panel + t*depth*TILE_COLS, depth,
                     job.column + t*TILE_COLS, std::min<int64_t>(TILE_COLS, job.columns - t*TILE_COLS), first > 0);
            }
        }
    }
}

} // namespace

// Sources: W [K, N, ...] with contiguous rows, dy [N, M, ...] with any strides, and optionally the experts' ids.
// Result: [K, M, ...].
extern "C" void engraft_transposed_product(ggml_tensor * node, int ith, int nth, void *) {
    const ggml_tensor * w = node->src[0];
    run_tasks(node, GGML_PAD(96, ggml_blck_size(w->type)), ith, nth,
              [&](const task & job) { multiply(w, node->src[1]->nb[0], job); });
}
