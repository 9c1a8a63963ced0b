// The backward pass of GATED_DELTA_NET on the CPU.
//
// For each head, with the state M [S, S] and one token's q, k, v, decay and beta, the forward pass is
//
//     M' = M * decay        u = v - M' k        M = M' + beta u kᵀ        out = M q / sqrt(S)
//
// The states are recomputed from checkpoints, never by undoing a step: dividing by a strong decay would overflow.

#include "ggml.h"
#include "kernel-math.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace {

constexpr int64_t SEGMENT = 32; // tokens between checkpoints

// One head of one sequence.
class head {
public:
    head(const ggml_tensor * node, int64_t h, int64_t sequence) :
        node(node), h(h), sequence(sequence), S(node->src[2]->ne[0]), G(node->src[3]->ne[0]), decay(S), d_decay(S) {}

    // Advances M over token t, and leaves M' in `decayed` and u in `u`.
    void forward(int64_t t, float * M, float * decayed, float * u) {
        const float * k = input(1, t), * v = input(2, t), beta = *input(4, t);
        set_decay(t);
        for (int64_t j = 0; j < S; ++j, M += S, decayed += S) {
            for (int64_t i = 0; i < S; ++i) {
                decayed[i] = M[i]*decay[i];
            }
            u[j] = v[j] - dot(S, decayed, k);
            const float delta = beta*u[j];
            for (int64_t i = 0; i < S; ++i) {
                M[i] = decayed[i] + delta*k[i];
            }
        }
    }

    // Takes dM back over token t, and writes [dq | dk | dv | dg | dbeta].
    void backward(int64_t t, const float * d_out, const float * decayed, const float * u, float * dM, float * result) {
        const float * q = input(0, t), * k = input(1, t), beta = *input(4, t), scale = 1/std::sqrt(float(S));
        float * dq = result, * dk = dq + S, * dv = dk + S, * dg = dv + S, & d_beta = dg[G];
        std::fill(result, &d_beta + 1, 0.0f);
        std::fill(d_decay.begin(), d_decay.end(), 0.0f);
        set_decay(t);
        for (int64_t j = 0; j < S; ++j, dM += S, decayed += S) {
            const float d_read = scale*d_out[j], delta = beta*u[j];
            for (int64_t i = 0; i < S; ++i) {
                dM[i] += d_read*q[i];
            }
            const float d_delta = dot(S, dM, k), du = beta*d_delta;
            d_beta += d_delta*u[j];
            dv[j]   = du;
#pragma omp simd
            for (int64_t i = 0; i < S; ++i) {
                const float d_decayed = dM[i] - du*k[i];
                dq[i]      += d_read*(decayed[i] + delta*k[i]);
                dk[i]      += delta*dM[i] - du*decayed[i];
                d_decay[i] += d_decayed*decayed[i];
                dM[i]       = d_decayed*decay[i];
            }
        }
        for (int64_t i = 0; i < S; ++i) {
            dg[i % G] += d_decay[i];
        }
    }

private:
    const float * input(int source, int64_t t) const {
        const ggml_tensor * x = node->src[source];
        return reinterpret_cast<const float *>(
            static_cast<const char *>(x->data) + h % x->ne[1]*x->nb[1] + t*x->nb[2] + sequence*x->nb[3]);
    }

    void set_decay(int64_t t) {
        const float * g = input(3, t);
        for (int64_t i = 0; i < S; ++i) {
            decay[i] = i < G ? std::exp(g[i]) : decay[0];
        }
    }

    const ggml_tensor * node;
    const int64_t h, sequence, S, G;
    std::vector<float> decay, d_decay;
};

} // namespace

// Sources: q, k, v, g, beta and the first state as the forward op takes them, then the gradient of its result.
// Result: [3 S + G + 1, heads, tokens, sequences], where G is the gate's width.
extern "C" void engraft_delta_rule_back(ggml_tensor * node, int ith, int nth, void *) {
    const ggml_tensor * v = node->src[2];
    const int64_t S = v->ne[0], H = v->ne[1], T = v->ne[2], B = v->ne[3], size = S*S;
    const int64_t n_segments = (T + SEGMENT - 1)/SEGMENT;
    const float * first_states = static_cast<const float *>(node->src[5]->data);
    const float * d_outs       = static_cast<const float *>(node->src[6]->data);
    const float * d_states     = d_outs + S*H*T*B;

    std::vector<float> checkpoints(n_segments*size), decayed(SEGMENT*size), u(SEGMENT*S), M(size), dM(size);
    for (int64_t index = ith; index < H*B; index += nth) {
        const int64_t h = index % H, sequence = index/H;
        head recurrence(node, h, sequence);

        std::copy_n(first_states + index*size, size, M.begin());
        for (int64_t segment = 0; segment < n_segments; ++segment) {
            std::copy(M.begin(), M.end(), checkpoints.begin() + segment*size);
            for (int64_t i = 0; i < SEGMENT && segment + 1 < n_segments; ++i) {
                recurrence.forward(segment*SEGMENT + i, M.data(), decayed.data(), u.data());
            }
        }

        std::copy_n(d_states + index*size, size, dM.begin());
        for (int64_t segment = n_segments - 1; segment >= 0; --segment) {
            const int64_t first = segment*SEGMENT, count = std::min(SEGMENT, T - first);
            for (int64_t i = 0; i < count; ++i) {
                recurrence.forward(first + i, &checkpoints[segment*size], &decayed[i*size], &u[i*S]);
            }
            for (int64_t i = count - 1; i >= 0; --i) {
                const int64_t row = (sequence*T + first + i)*H + h;
                recurrence.backward(first + i, d_outs + row*S, &decayed[i*size], &u[i*S], dM.data(),
                                    static_cast<float *>(node->data) + row*node->ne[0]);
            }
        }
    }
}
