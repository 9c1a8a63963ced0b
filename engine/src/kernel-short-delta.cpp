// The gated delta rule for short sequences that start from an empty state, forwards and backwards on the CPU.
//
// The state is never formed. With D[t, s] the decay from token s to token t, one head computes
//
//     u[t] = v[t] - sum over s < t of D[t, s] (k[t]·k[s]) w[s]        w[t] = beta[t] u[t]
//     out[t] = sum over s <= t of D[t, s] (q[t]·k[s]) w[s] / sqrt(S)
//
// which takes less work than the recurrence while a sequence is shorter than about twice a head's width.

#include "ggml.h"
#include "kernel-math.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace {

void add_scaled(int64_t n, float * __restrict to, float factor, const float * __restrict from) {
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) {
        to[i] += factor*from[i];
    }
}

// One head of one sequence at a time.
class head {
public:
    explicit head(const ggml_tensor * node) :
        node(node), S(node->src[2]->ne[0]), H(node->src[2]->ne[1]), T(node->src[2]->ne[2]), scale(1/std::sqrt(float(S))),
        k(T*S), u(T*S), decay(T*T), erased(T*T), read(T*T) {}

    // Finds u, and the factors of u[s] in u[t] and in out[t].
    void solve(int64_t index) {
        h = index % H;
        sequence = index/H;
        for (int64_t t = 0; t < T; ++t) {
            std::copy_n(input(1, t), S, &k[t*S]);
            std::copy_n(input(2, t), S, &u[t*S]);
            const float step = std::exp(*input(3, t)), * q = input(0, t);
            for (int64_t s = 0; s <= t; ++s) {
                const float left = s == t ? 1 : decay[(t - 1)*T + s]*step;
                const float d    = decay[t*T + s] = left < 1e-20f ? 0 : left; // subnormal numbers are slow
                read[t*T + s]    = d*scale*dot(S, q, &k[s*S]);
                if (s < t) {
                    erased[t*T + s] = d*dot(S, &k[t*S], &k[s*S]);
                    add_scaled(S, &u[t*S], -erased[t*T + s]*beta(s), &u[s*S]);
                }
            }
        }
    }

    void forward() const {
        for (int64_t t = 0; t < T; ++t) {
            std::fill_n(row(node, t), S, 0.0f);
            for (int64_t s = 0; s <= t; ++s) {
                add_scaled(S, row(node, t), read[t*T + s]*beta(s), &u[s*S]);
            }
        }
    }

    // Writes [dq | dk | dv | dg | dbeta]. Until a token's turn comes, its dv gathers the gradient of its w.
    void backward() const {
        for (int64_t t = 0; t < T; ++t) {
            std::fill_n(row(node, t), node->ne[0], 0.0f);
        }
        for (int64_t t = T - 1; t >= 0; --t) {
            const float * d_out = row(node->src[5], t), * q = input(0, t);
            float * dq = row(node, t), * dk = dq + S, * dv = dk + S, spanned = 0;
            add_scaled(S, dv, read[t*T + t], d_out);
            dv[S + 1] = dot(S, dv, &u[t*S]);
            std::transform(dv, dv + S, dv, [factor = beta(t)](float dw) { return factor*dw; });
            for (int64_t s = 0; s <= t; ++s) {
                float * earlier = row(node, s);
                const float d_read = beta(s)*dot(S, d_out, &u[s*S]), d = decay[t*T + s];
                earlier[3*S] += spanned; // this token's gate lies in every span from a token before it to t
                add_scaled(S, dq,          d_read*d*scale, &k[s*S]);
                add_scaled(S, earlier + S, d_read*d*scale, q);
                if (s < t) {
                    const float d_erased = -beta(s)*dot(S, dv, &u[s*S]);
                    add_scaled(S, dk,            d_erased*d, &k[s*S]);
                    add_scaled(S, earlier + S,   d_erased*d, &k[t*S]);
                    add_scaled(S, earlier + 2*S, read[t*T + s], d_out);
                    add_scaled(S, earlier + 2*S, -erased[t*T + s], dv);
                    spanned += d_read*read[t*T + s] + d_erased*erased[t*T + s];
                }
            }
        }
    }

private:
    const float * input(int source, int64_t t) const {
        const ggml_tensor * x = node->src[source];
        return reinterpret_cast<const float *>(
            static_cast<const char *>(x->data) + h % x->ne[1]*x->nb[1] + t*x->nb[2] + sequence*x->nb[3]);
    }

    float   beta(int64_t t) const { return *input(4, t); }
    float * row(const ggml_tensor * x, int64_t t) const { return static_cast<float *>(x->data) + ((sequence*T + t)*H + h)*x->ne[0]; }

    const ggml_tensor * node;
    const int64_t S, H, T;
    const float   scale;
    int64_t       h = 0, sequence = 0;
    std::vector<float> k, u, decay, erased, read;
};

void each_head(const ggml_tensor * node, void (head::*finish)() const, int ith, int nth) {
    head one(node);
    const int64_t count = node->ne[1]*node->ne[3];
    for (int64_t index = count*ith/nth; index < count*(ith + 1)/nth; ++index) {
        one.solve(index);
        (one.*finish)();
    }
}

} // namespace

// Sources: q, k, v, g and beta as GATED_DELTA_NET takes them, with one gate for a head. Result: the shape of v.
extern "C" void engraft_short_delta(ggml_tensor * node, int ith, int nth, void *) {
    each_head(node, &head::forward, ith, nth);
}

// Sources: the same, then the contiguous gradient of that result. Result: [3 S + 2, heads, tokens, sequences].
extern "C" void engraft_short_delta_back(ggml_tensor * node, int ith, int nth, void *) {
    each_head(node, &head::backward, ith, nth);
}
