// dy · W on the CPU, for W of any type: the backward pass of MUL_MAT and MUL_MAT_ID.
//
// ggml multiplies along a matrix's rows, which is also how it quantises them; this product runs across the rows. So a
// panel of W is dequantised into the cache and used for every token before the next one. All arithmetic is in F32, and
// each result is summed in one fixed order, whatever the number of threads.

#include "ggml.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
using floats = float __attribute__((vector_size(4*LANES), aligned(4), may_alias));

// A tile of TILE_ROWS x TILE_COLS sums, with its operands, fills 15 of AVX2's 16 registers.
constexpr int     TILE_ROWS   = 6;
constexpr int     TILE_COLS   = 2*LANES;
constexpr int64_t PANEL_DEPTH = 256;
constexpr int64_t PANEL_COLS  = 96;
constexpr int64_t DEQUANTISE_COST = 24; // dequantising a panel takes about as long as multiplying this many rows by it

struct row {
    const char * dy;
    float *      dx;
};

// The rows that one matrix multiplies: an expert's tokens, a head's, or all of them.
struct group {
    const char *     matrix;
    std::vector<row> rows;
};

template <int ROWS>
void multiply_tile(const row * rows, size_t dy_offset, size_t dy_step, const float * panel, int64_t depth,
                   int64_t column, int64_t columns, bool accumulate) {
    floats sums[ROWS][2] = {};
    const char * dy[ROWS];
    for (int r = 0; r < ROWS; ++r) {
        dy[r] = rows[r].dy + dy_offset;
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
        float * dx = rows[r].dx + column;
        if (columns == TILE_COLS && accumulate) {
            *reinterpret_cast<floats *>(dx)         += *reinterpret_cast<floats *>(result[r]);
            *reinterpret_cast<floats *>(dx + LANES) += *reinterpret_cast<floats *>(result[r] + LANES);
        } else {
            for (int64_t c = 0; c < columns; ++c) {
                dx[c] = accumulate ? dx[c] + result[r][c] : result[r][c];
            }
        }
    }
}

constexpr decltype(&multiply_tile<1>) TILES[TILE_ROWS] = {
    multiply_tile<1>, multiply_tile<2>, multiply_tile<3>, multiply_tile<4>, multiply_tile<5>, multiply_tile<6>,
};

// Columns [column, column + columns) of the product, for n_rows rows.
void multiply(const ggml_tensor * w, const char * matrix, const row * rows, int64_t n_rows, size_t dy_step,
              int64_t column, int64_t columns) {
    const int64_t n_tiles = (columns + TILE_COLS - 1)/TILE_COLS;
    const ggml_to_float_t to_float = ggml_get_type_traits(w->type)->to_float;

    thread_local std::vector<float> storage;
    storage.resize(std::max<size_t>(storage.size(), (PANEL_DEPTH + 1)*n_tiles*TILE_COLS + 16));
    float * line  = reinterpret_cast<float *>(GGML_PAD(reinterpret_cast<uintptr_t>(storage.data()), 64));
    float * panel = line + n_tiles*TILE_COLS;
    std::fill(line, panel, 0.0f);
    matrix += ggml_row_size(w->type, column);

    for (int64_t first = 0; first < w->ne[1]; first += PANEL_DEPTH) {
        const int64_t depth = std::min(PANEL_DEPTH, w->ne[1] - first);
        for (int64_t n = 0; n < depth; ++n) {
            const char * source = matrix + (first + n)*w->nb[1];
            __builtin_prefetch(source + 8*w->nb[1]);
            __builtin_prefetch(source + 8*w->nb[1] + 64);
            if (w->type == GGML_TYPE_F32) {
                memcpy(line, source, columns*sizeof(float));
            } else {
                to_float(source, line, columns);
            }
            for (int64_t t = 0; t < n_tiles; ++t) {
                memcpy(panel + (t*depth + n)*TILE_COLS, line + t*TILE_COLS, TILE_COLS*sizeof(float));
            }
        }
        for (int64_t r = 0; r < n_rows; r += TILE_ROWS) {
            const auto tile = TILES[std::min<int64_t>(TILE_ROWS, n_rows - r) - 1];
            for (int64_t t = 0; t < n_tiles; ++t) {
                tile(rows + r, first*dy_step, dy_step, panel + t*depth*TILE_COLS, depth,
                     column + t*TILE_COLS, std::min<int64_t>(TILE_COLS, columns - t*TILE_COLS), first > 0);
            }
        }
    }
}

std::vector<group> group_rows(const ggml_tensor * dx) {
    const ggml_tensor * w = dx->src[0], * dy = dx->src[1], * ids = dx->src[2];
    std::vector<group> groups(w->ne[2]*w->ne[3]);
    for (size_t g = 0; g < groups.size(); ++g) {
        groups[g].matrix = static_cast<const char *>(w->data) + g % w->ne[2]*w->nb[2] + g/w->ne[2]*w->nb[3];
    }
    float * out = static_cast<float *>(dx->data);
    for (int64_t i3 = 0; i3 < dy->ne[3]; ++i3) {
        for (int64_t i2 = 0; i2 < dy->ne[2]; ++i2) {
            for (int64_t i1 = 0; i1 < dy->ne[1]; ++i1, out += dx->ne[0]) {
                const int64_t g = ids
                    ? *reinterpret_cast<const int32_t *>(static_cast<const char *>(ids->data) + i1*ids->nb[0] + i2*ids->nb[1])
                    : i2/(dy->ne[2]/w->ne[2]) + i3/(dy->ne[3]/w->ne[3])*w->ne[2];
                GGML_ASSERT(g >= 0 && g < (int64_t) groups.size());
                const char * in = static_cast<const char *>(dy->data) + i1*dy->nb[1] + i2*dy->nb[2] + i3*dy->nb[3];
                groups[g].rows.push_back({ in, out });
            }
        }
    }
    return groups;
}

} // namespace

// Sources: W [K, N, ...] with contiguous rows, dy [N, M, ...] with any strides, and optionally the experts' ids.
// Result: dx [K, M, ...].
extern "C" void engraft_transposed_product(ggml_tensor * dx, int ith, int nth, void *) {
    const ggml_tensor * w = dx->src[0];
    const std::vector<group> groups = group_rows(dx);

    const int64_t width    = GGML_PAD(PANEL_COLS, std::max<int64_t>(ggml_blck_size(w->type), TILE_COLS));
    const int64_t n_panels = (w->ne[0] + width - 1)/width;
    // With too few panels to go round, the rows are shared out as well.
    const int64_t n_parts  = (nth + n_panels*groups.size() - 1)/(n_panels*groups.size());

    const auto for_each_task = [&](const auto & visit) {
        for (const group & g : groups) {
            for (int64_t column = 0; column < w->ne[0]; column += width) {
                for (int64_t part = 0; part < n_parts; ++part) {
                    const int64_t first   = g.rows.size()*part/n_parts;
                    const int64_t n_rows  = g.rows.size()*(part + 1)/n_parts - first;
                    const int64_t columns = std::min(width, w->ne[0] - column);
                    if (n_rows > 0) {
                        visit(g, first, n_rows, column, columns, (n_rows + DEQUANTISE_COST)*columns);
                    }
                }
            }
        }
    };

    int64_t total = 0, done = 0;
    for_each_task([&](const group &, int64_t, int64_t, int64_t, int64_t, int64_t cost) { total += cost; });
    for_each_task([&](const group & g, int64_t first, int64_t n_rows, int64_t column, int64_t columns, int64_t cost) {
        if ((done + cost/2)*nth/total == ith) {
            multiply(w, g.matrix, g.rows.data() + first, n_rows, dx->src[1]->nb[0], column, columns);
        }
        done += cost;
    });
}
