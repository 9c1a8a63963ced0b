// Attention that visits only the cells which the mask leaves open.
//
// A training batch holds many short sentences that do not see each other, so nine tenths of its mask is closed.

#include "ggml.h"
#include "kernel-math.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace {

void add_scaled(int64_t n, float * __restrict to, float factor, const float * __restrict from) {
    for (int64_t i = 0; i < n; ++i) {
        to[i] += factor*from[i];
    }
}

float * row(const ggml_tensor * x, int64_t i1, int64_t i2) {
    return reinterpret_cast<float *>(static_cast<char *>(x->data) + i1*x->nb[1] + i2*x->nb[2]);
}

// Sources 0 to 4 of both kernels: q [D, tokens, heads], k and v [D, cells, key heads], the mask [cells, tokens], and
// the scale of the scores.
class attention {
public:
    explicit attention(const ggml_tensor * node) :
        q(node->src[0]), k(node->src[1]), v(node->src[2]), mask(node->src[3]), scale(*row(node->src[4], 0, 0)),
        group(q->ne[2]/k->ne[2]) {}

    void open_cells(int64_t token) {
        bias = row(mask, token, 0);
        cells.clear();
        for (int64_t c = 0; c < k->ne[1]; ++c) {
            if (bias[c] != -INFINITY) {
                cells.push_back(c);
            }
        }
        weights.resize(cells.size());
    }

    void weigh(int64_t token, int64_t head) {
        float top = -INFINITY, total = 0;
        for (size_t i = 0; i < cells.size(); ++i) {
            weights[i] = scale*dot(q->ne[0], row(q, token, head), row(k, cells[i], head/group)) + bias[cells[i]];
            top = std::max(top, weights[i]);
        }
        for (float & weight : weights) {
            weight = exponential(weight - top);
        }
        for (const float weight : weights) {
            total += weight;
        }
        for (float & weight : weights) {
            weight /= total;
        }
    }

    const ggml_tensor * q, * k, * v, * mask;
    const float   scale;
    const int64_t group;
    const float * bias = nullptr;
    std::vector<int64_t> cells;
    std::vector<float>   weights;
};

} // namespace

// Result: [v's D, tokens, heads].
extern "C" void engraft_attention(ggml_tensor * node, int ith, int nth, void *) {
    attention a(node);
    for (int64_t token = ith; token < a.q->ne[1]; token += nth) {
        a.open_cells(token);
        for (int64_t head = 0; head < a.q->ne[2]; ++head) {
            a.weigh(token, head);
            float * out = row(node, token, head);
            std::fill_n(out, node->ne[0], 0.0f);
            for (size_t i = 0; i < a.cells.size(); ++i) {
                add_scaled(node->ne[0], out, a.weights[i], row(a.v, a.cells[i], head/a.group));
            }
        }
    }
}

// Source 5 is the result's gradient. Result: [dq | dk | dv, cells, heads]; dq fills the first `tokens` rows.
extern "C" void engraft_attention_back(ggml_tensor * node, int ith, int nth, void *) {
    attention a(node);
    const int64_t D = a.q->ne[0], Dv = a.v->ne[0], first = node->ne[2]*ith/nth, last = node->ne[2]*(ith + 1)/nth;
    std::fill(row(node, 0, first), row(node, 0, last), 0.0f);
    std::vector<float> d_weights;
    for (int64_t token = 0; token < a.q->ne[1] && first < last; ++token) {
        a.open_cells(token);
        d_weights.resize(a.cells.size());
        for (int64_t head = first; head < last; ++head) {
            a.weigh(token, head);
            const float * d_out = row(node->src[5], token, head);
            for (size_t i = 0; i < a.cells.size(); ++i) {
                d_weights[i] = dot(Dv, d_out, row(a.v, a.cells[i], head/a.group));
            }
            const float mean = dot(a.cells.size(), a.weights.data(), d_weights.data());
            for (size_t i = 0; i < a.cells.size(); ++i) {
                const float d_score = a.scale*a.weights[i]*(d_weights[i] - mean);
                float * d_cell = row(node, a.cells[i], head);
                add_scaled(D,  row(node, token, head), d_score, row(a.k, a.cells[i], head/a.group));
                add_scaled(D,  d_cell + D,   d_score, row(a.q, token, head));
                add_scaled(Dv, d_cell + 2*D, a.weights[i], d_out);
            }
        }
    }
}
