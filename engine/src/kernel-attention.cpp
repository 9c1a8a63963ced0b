// Attention that visits only the cells which the mask leaves open.
//
// A training batch holds many short sentences that do not see each other, so nine tenths of its mask is closed.

#include "ggml.h"
#include "kernel-math.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace {

__attribute__((always_inline)) inline void add_scaled(int64_t n, float * __restrict to, float factor, const float * __restrict from) {
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) {
        to[i] += factor*from[i];
    }
}

float * row(const ggml_tensor * x, int64_t i1, int64_t i2) {
    return reinterpret_cast<float *>(static_cast<char *>(x->data) + i1*x->nb[1] + i2*x->nb[2]);
}

// Sources 0 to 4 of both kernels: q [D, tokens, heads], k and v [D, cells, key heads], the mask [cells, tokens], and
// the scale of the scores. WIDTH is that of all heads, or 0 if the compiler is not to know it.
template <int WIDTH>
class attention {
public:
    explicit attention(const ggml_tensor * node) :
        node(node), q(node->src[0]), k(node->src[1]), v(node->src[2]), mask(node->src[3]), scale(*row(node->src[4], 0, 0)),
        group(q->ne[2]/k->ne[2]), starts{0}, weights(k->ne[1] + PADDING), d_weights(k->ne[1]) {
        for (int64_t token = 0; token < q->ne[1]; ++token) {
            const float * bias = row(mask, token, 0);
            for (int32_t c = 0, count = k->ne[1]; c < count; ++c) {
                if (bias[c] != -INFINITY) {
                    open.push_back(c);
                }
            }
            starts.push_back(open.size());
        }
    }

    // Result: [v's D, tokens, heads].
    void forwards(int ith, int nth) {
        for (int64_t head = 0; head < q->ne[2]; ++head) {
            for (int64_t token = q->ne[1]*ith/nth; token < q->ne[1]*(ith + 1)/nth; ++token) {
                weigh(token, head);
                mix(row(node, token, head), weights.data(), v, head);
            }
        }
    }

    // Source 5 is the result's gradient. Result: [dq | dk | dv, cells, heads]; dq fills the first `tokens` rows.
    void backwards(int ith, int nth) {
        const int64_t D = width(q), Dv = width(v);
        for (int64_t head = q->ne[2]*ith/nth; head < q->ne[2]*(ith + 1)/nth; ++head) {
            std::fill(row(node, 0, head), row(node, 0, head + 1), 0.0f);
            for (int64_t token = 0; token < q->ne[1]; ++token) {
                weigh(token, head);
                const float * d_out = row(node->src[5], token, head), * query = row(q, token, head);
                compare(d_weights.data(), d_out, v, head);
                const float mean = dot(count, weights.data(), d_weights.data());
                for (int64_t i = 0; i < count; ++i) {
                    d_weights[i] = scale*weights[i]*(d_weights[i] - mean);
                    add_scaled(D,  row(node, cells[i], head) + D,   d_weights[i], query);
                    add_scaled(Dv, row(node, cells[i], head) + 2*D, weights[i],   d_out);
                }
                mix(row(node, token, head), d_weights.data(), k, head);
            }
        }
    }

private:
    static constexpr int64_t PADDING = 16; // the exponentials are taken in whole vectors

    static int64_t width(const ggml_tensor * x) { return WIDTH ? WIDTH : x->ne[0]; }

    // The products of a vector with the open cells' keys or values.
    void compare(float * products, const float * x, const ggml_tensor * of, int64_t head) const {
        const char * first = reinterpret_cast<const char *>(row(of, 0, head/group));
        for (int64_t i = 0; i < count; ++i) {
            products[i] = dot(width(of), x, reinterpret_cast<const float *>(first + cells[i]*of->nb[1]));
        }
    }

    // The weighted sum of the open cells' keys or values.
    void mix(float * __restrict out, const float * factors, const ggml_tensor * of, int64_t head) const {
        const char * first = reinterpret_cast<const char *>(row(of, 0, head/group));
        std::fill_n(out, width(of), 0.0f);
        for (int64_t i = 0; i < count; ++i) {
            add_scaled(width(of), out, factors[i], reinterpret_cast<const float *>(first + cells[i]*of->nb[1]));
        }
    }

    void weigh(int64_t token, int64_t head) {
        cells = open.data() + starts[token];
        count = starts[token + 1] - starts[token];
        float * w = weights.data(), top = -INFINITY, total = 0;
        compare(w, row(q, token, head), k, head);
        const float * bias = row(mask, token, 0);
        for (int64_t i = 0; i < count; ++i) {
            top = std::max(top, w[i] = scale*w[i] + bias[cells[i]]);
        }
        for (int64_t first = 0; first < count; first += PADDING) {
#pragma omp simd
            for (int64_t i = 0; i < PADDING; ++i) {
                w[first + i] = first + i < count ? exponential(w[first + i] - top) : 0;
            }
        }
        for (int64_t i = 0; i < count; ++i) {
            total += w[i];
        }
        const float share = 1/total;
        for (int64_t i = 0; i < count; ++i) {
            w[i] *= share;
        }
    }

    const ggml_tensor * node, * q, * k, * v, * mask;
    const float          scale;
    const int64_t        group;
    std::vector<int32_t> open;   // each token's open cells, one token after another
    std::vector<size_t>  starts; // of the tokens in those
    std::vector<float>   weights, d_weights;
    const int32_t *      cells = nullptr; // of the token that was last weighed
    int64_t              count = 0;
};

template <typename Run>
void with_attention(const ggml_tensor * node, const Run & run) {
    switch (node->src[0]->ne[0] == node->src[2]->ne[0] ? node->src[0]->ne[0] : 0) {
        case 64:  return run(attention<64>(node));
        case 128: return run(attention<128>(node));
        case 256: return run(attention<256>(node));
        default:  return run(attention<0>(node));
    }
}

} // namespace

extern "C" void engraft_attention(ggml_tensor * node, int ith, int nth, void *) {
    with_attention(node, [&](auto && a) { a.forwards(ith, nth); });
}

extern "C" void engraft_attention_back(ggml_tensor * node, int ith, int nth, void *) {
    with_attention(node, [&](auto && a) { a.backwards(ith, nth); });
}
