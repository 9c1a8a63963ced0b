// How the matrix products divide their work. Each result is computed by one thread, in one fixed order, so it does not
// depend on the number of threads.
#pragma once

#include "ggml.h"

#include <algorithm>
#include <cstdint>
#include <vector>

namespace engraft {

constexpr int     TILE_ROWS   = 6;   // with two vectors of columns, a tile's sums and operands fill 16 registers
constexpr int64_t PANEL_DEPTH = 256; // a multiple of every quantisation's block

struct row {
    const char * in;
    float *      out;
};

// Columns [column, column + columns) of the product of `matrix` with n_rows rows.
struct task {
    const char * matrix;
    const row *  rows;
    int64_t      n_rows, column, columns;
};

// This thread's scratch memory, aligned to a cache line. It is valid until the next call.
inline float * scratch(size_t count) {
    thread_local std::vector<float> storage;
    storage.resize(std::max(storage.size(), count + 16));
    return reinterpret_cast<float *>(GGML_PAD(reinterpret_cast<uintptr_t>(storage.data()), 64));
}

// Calls `run` with this thread's share of a node whose sources are the matrices, the rows that they multiply and
// optionally each result's expert. A task has at most `width` columns.
template <typename Run>
void run_tasks(const ggml_tensor * node, int64_t width, int ith, int nth, const Run & run) {
    const ggml_tensor * w = node->src[0], * x = node->src[1], * ids = node->src[2];

    std::vector<std::vector<row>> groups(w->ne[2]*w->ne[3]); // the rows of each matrix
    float * out = static_cast<float *>(node->data);
    for (int64_t i3 = 0; i3 < x->ne[3]; ++i3) {
        for (int64_t i2 = 0; i2 < x->ne[2]; ++i2) {
            for (int64_t i1 = 0; i1 < node->ne[1]; ++i1, out += node->ne[0]) {
                const int64_t g = ids
                    ? *reinterpret_cast<const int32_t *>(static_cast<const char *>(ids->data) + i1*ids->nb[0] + i2*ids->nb[1])
                    : i2/(x->ne[2]/w->ne[2]) + i3/(x->ne[3]/w->ne[3])*w->ne[2];
                GGML_ASSERT(g >= 0 && g < (int64_t) groups.size());
                groups[g].push_back({ static_cast<const char *>(x->data) + i1 % x->ne[1]*x->nb[1] + i2*x->nb[2] + i3*x->nb[3], out });
            }
        }
    }

    // With too few panels to go round, the rows are shared out as well.
    const int64_t n_panels = (node->ne[0] + width - 1)/width*groups.size();
    const int64_t n_parts  = (nth + n_panels - 1)/n_panels;
    // Dequantising a panel takes about as long as multiplying this many rows by it.
    const auto cost = [](const task & t) { return (t.n_rows + 32)*t.columns; };

    std::vector<task> tasks;
    int64_t total = 0, done = 0;
    for (size_t g = 0; g < groups.size(); ++g) {
        const char * matrix = static_cast<const char *>(w->data) + g % w->ne[2]*w->nb[2] + g/w->ne[2]*w->nb[3];
        for (int64_t column = 0; column < node->ne[0]; column += width) {
            for (int64_t part = 0; part < n_parts; ++part) {
                const int64_t first = groups[g].size()*part/n_parts, last = groups[g].size()*(part + 1)/n_parts;
                if (first < last) {
                    tasks.push_back({ matrix, &groups[g][first], last - first, column, std::min(width, node->ne[0] - column) });
                    total += cost(tasks.back());
                }
            }
        }
    }
    for (const task & t : tasks) {
        if ((done + cost(t)/2)*nth/total == ith) {
            run(t);
        }
        done += cost(t);
    }
}

} // namespace engraft
