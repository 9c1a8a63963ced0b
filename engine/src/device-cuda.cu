// The product of device-product.h, for CUDA and HIP.
//
// It multiplies in BF16 where the hardware can, and otherwise in F32. Both have the range that small gradients need.

#include "device-cuda.h"
#include "device-product.h"

#include "../ggml/src/ggml-cuda/dequantize.cuh"

#if !defined(GGML_USE_HIP) && !defined(ENGRAFT_NO_TENSOR_CORES) && __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
#define ENGRAFT_TENSOR_CORES
#include <mma.h>
#endif

namespace {

//
// One matrix: a slice of its rows at a time is dequantised, and handed to BLAS.
//

constexpr int64_t SLICE = 1 << 26; // weights

template <typename T>
void multiply_dense(ggml_backend_cuda_context & ctx, ggml_tensor * node, to_t_cuda_t<T> dequantise, const T * dy) {
    const ggml_tensor * w = node->src[0];
    const int64_t K = w->ne[0], N = w->ne[1], step = std::min(N, std::max<int64_t>(SLICE/K/256, 1)*256);
    const auto    type = std::is_same_v<T, float> ? CUDA_R_32F : CUDA_R_16BF;

    ggml_cuda_pool_alloc<T> slice(ctx.pool(), GGML_PAD(step*K, QK_K)); // some types are written in whole runs of QK_K
    for (int64_t first = 0; first < N; first += step) {
        const int64_t depth = std::min(step, N - first);
        const float   one = 1, kept = first > 0;
        dequantise(static_cast<const char *>(w->data) + first*w->nb[1], slice.get(), depth*K, ctx.stream());
        CUBLAS_CHECK(cublasGemmEx(ctx.cublas_handle(), CUBLAS_OP_N, CUBLAS_OP_N, K, ggml_nrows(node), depth,
                                  &one, slice.get(), type, K, dy + first, type, N,
                                  &kept, node->data, CUDA_R_32F, K, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    }
}

void multiply_dense(ggml_backend_cuda_context & ctx, ggml_tensor * node) {
    const ggml_tensor * w = node->src[0], * dy = node->src[1];
    if (w->type != GGML_TYPE_BF16 && bf16_mma_hardware_available(ggml_cuda_info().devices[ctx.device].cc)) {
        ggml_cuda_pool_alloc<nv_bfloat16> rounded(ctx.pool(), ggml_nelements(dy));
        ggml_get_to_bf16_cuda(GGML_TYPE_F32)(dy->data, rounded.get(), ggml_nelements(dy), ctx.stream());
        multiply_dense(ctx, node, ggml_get_to_bf16_cuda(w->type), rounded.get());
    } else {
        multiply_dense(ctx, node, ggml_get_to_fp32_cuda(w->type), static_cast<const float *>(dy->data));
    }
}

//
// Experts: the rows of dy are sorted into tiles of one expert each. A block multiplies one tile by COLUMNS columns of
// its expert, which it dequantises into shared memory, DEPTH rows at a time. An expert with no rows is never read.
//

constexpr int THREADS = 256, LANES = 32, ROWS = 64, COLUMNS = QK_K, DEPTH = 32, PADDING = 8;
constexpr int MOST_EXPERTS = 4096;

struct tile {
    int expert, count;
    int rows[ROWS];
};

// One block. The order of an expert's rows varies from run to run, and no result depends on it.
__global__ void sort_rows(const char * ids, int used, size_t stride, int n_rows, int n_experts, tile * tiles, int n_tiles) {
    __shared__ int counts[MOST_EXPERTS], firsts[MOST_EXPERTS];
    const auto expert_of = [&](int row) { return reinterpret_cast<const int *>(ids + row/used*stride)[row % used]; };
    for (int e = threadIdx.x; e < n_experts; e += blockDim.x) {
        counts[e] = 0;
    }
    for (int t = threadIdx.x; t < n_tiles; t += blockDim.x) {
        tiles[t].count = 0;
    }
    __syncthreads();
    for (int row = threadIdx.x; row < n_rows; row += blockDim.x) {
        atomicAdd(&counts[expert_of(row)], 1);
    }
    __syncthreads();
    for (int e = 0, next = 0; threadIdx.x == 0 && e < n_experts; ++e) {
        firsts[e] = next;
        next += (counts[e] + ROWS - 1)/ROWS;
    }
    __syncthreads();
    for (int row = threadIdx.x; row < n_rows; row += blockDim.x) {
        const int expert = expert_of(row), place = atomicAdd(&counts[expert], -1) - 1;
        tile & own = tiles[firsts[expert] + place/ROWS];
        own.expert = expert;
        own.rows[place % ROWS] = row;
        atomicMax(&own.count, place % ROWS + 1);
    }
}

// Each of these has LANES threads write the first `count` of a row's next COLUMNS weights.

template <typename Stored>
struct plain {
    template <typename T>
    static __device__ void read(const char * source, T * out, int count, int lane) {
        for (int i = lane; i < count; i += LANES) {
            out[i] = ggml_cuda_cast<T>(ggml_cuda_cast<float>(reinterpret_cast<const Stored *>(source)[i]));
        }
    }
};

template <int BLOCK, int PER_BYTE, dequantize_kernel_t dequantise>
struct by_pairs {
    template <typename T>
    static __device__ void read(const char * source, T * out, int count, int lane) {
#pragma unroll
        for (int i = 2*lane; i < COLUMNS; i += 2*LANES) {
            if (i < count) {
                float2    pair;
                const int within = i % BLOCK/PER_BYTE, at = i - i % BLOCK + within;
                dequantise(source, i/BLOCK, within, pair);
                out[at] = ggml_cuda_cast<T>(pair.x);
                out[at + (PER_BYTE == 1 ? 1 : BLOCK/2)] = ggml_cuda_cast<T>(pair.y);
            }
        }
    }
};

// Where a row may end inside the run, as with IQ4_NL and MXFP4, a part's block of 32 is its number modulo 8.
#define ENGRAFT_BY_PARTS(name, parts)                                                  \
    struct name {                                                                      \
        template <typename T>                                                          \
        static __device__ void read(const char * source, T * out, int count, int lane) { \
            for (int part = lane; part < parts && part % 8*32 < count; part += LANES) { \
                dequantize_##name(source, 0, out, part);                               \
            }                                                                          \
        }                                                                              \
    };
ENGRAFT_BY_PARTS(q2_K, 64)    ENGRAFT_BY_PARTS(q3_K, 64)   ENGRAFT_BY_PARTS(q4_K, 32)  ENGRAFT_BY_PARTS(q5_K, 64)
ENGRAFT_BY_PARTS(q6_K, 64)    ENGRAFT_BY_PARTS(iq1_s, 32)  ENGRAFT_BY_PARTS(iq1_m, 32) ENGRAFT_BY_PARTS(iq2_xxs, 32)
ENGRAFT_BY_PARTS(iq2_xs, 32)  ENGRAFT_BY_PARTS(iq2_s, 32)  ENGRAFT_BY_PARTS(iq3_s, 32) ENGRAFT_BY_PARTS(iq3_xxs, 32)
ENGRAFT_BY_PARTS(iq4_nl, 32)  ENGRAFT_BY_PARTS(iq4_xs, 32) ENGRAFT_BY_PARTS(mxfp4, 32)

#ifdef ENGRAFT_TENSOR_CORES

// A warp holds the sums for 32 columns of every row.
struct sums {
    using value = nv_bfloat16;
    static constexpr int SIDE = 16;

    nvcuda::wmma::fragment<nvcuda::wmma::accumulator, SIDE, SIDE, SIDE, float> parts[ROWS/SIDE][2];

    __device__ sums() {
#pragma unroll
        for (int i = 0; i < 2*ROWS/SIDE; ++i) {
            nvcuda::wmma::fill_fragment(parts[i/2][i % 2], 0.0f);
        }
    }

    __device__ void add(const value (* dy)[DEPTH + PADDING], const value (* w)[COLUMNS + PADDING], int count) {
        using namespace nvcuda::wmma;
#pragma unroll
        for (int n = 0; n < DEPTH; n += SIDE) {
            fragment<matrix_b, SIDE, SIDE, SIDE, value, row_major> left, right;
            load_matrix_sync(left,  &w[n][threadIdx.x/LANES*32],        COLUMNS + PADDING);
            load_matrix_sync(right, &w[n][threadIdx.x/LANES*32 + SIDE], COLUMNS + PADDING);
#pragma unroll
            for (int r = 0; r < ROWS/SIDE; ++r) {
                if (r*SIDE < count) {
                    fragment<matrix_a, SIDE, SIDE, SIDE, value, row_major> rows;
                    load_matrix_sync(rows, &dy[r*SIDE][n], DEPTH + PADDING);
                    mma_sync(parts[r][0], rows, left,  parts[r][0]);
                    mma_sync(parts[r][1], rows, right, parts[r][1]);
                }
            }
        }
    }

    // Calls `put` with each row of the tile and its sum for the column threadIdx.x. `spare` holds SIDE*THREADS floats.
    template <typename Put>
    __device__ void store(float * spare, int count, const Put & put) {
        float * own = spare + threadIdx.x/LANES*SIDE*32;
#pragma unroll
        for (int r = 0; r < ROWS/SIDE; ++r) {
            nvcuda::wmma::store_matrix_sync(own,        parts[r][0], 32, nvcuda::wmma::mem_row_major);
            nvcuda::wmma::store_matrix_sync(own + SIDE, parts[r][1], 32, nvcuda::wmma::mem_row_major);
            __syncwarp();
            for (int i = 0; i < min(SIDE, count - r*SIDE); ++i) {
                put(r*SIDE + i, own[32*i + threadIdx.x % LANES]);
            }
            __syncwarp();
        }
    }
};

#else

// A thread holds the sums for one column of every row.
struct sums {
    using value = float;
    static constexpr int GROUP = 8;

    float parts[ROWS] = {};

    __device__ void add(const value (* dy)[DEPTH + PADDING], const value (* w)[COLUMNS + PADDING], int count) {
        for (int n = 0; n < DEPTH; n += 4) {
            const float4 own = make_float4(w[n][threadIdx.x], w[n + 1][threadIdx.x], w[n + 2][threadIdx.x], w[n + 3][threadIdx.x]);
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                if (r/GROUP*GROUP < count) {
                    const float4 by = *reinterpret_cast<const float4 *>(&dy[r][n]);
                    parts[r] = fmaf(by.x, own.x, fmaf(by.y, own.y, fmaf(by.z, own.z, fmaf(by.w, own.w, parts[r]))));
                }
            }
        }
    }

    template <typename Put>
    __device__ void store(float *, int count, const Put & put) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            if (r < count) {
                put(r, parts[r]);
            }
        }
    }
};

#endif

struct experts {
    const char * data;
    size_t       expert_bytes, row_bytes, run_bytes; // a run is COLUMNS weights
    int          K, N;
};

template <typename Type>
__launch_bounds__(THREADS, 2)
__global__ void multiply_tiles(const experts w, const float * __restrict__ dy, const tile * __restrict__ tiles, float * __restrict__ dx) {
    using value = sums::value;
    __shared__ __align__(32) value weights[DEPTH][COLUMNS + PADDING];
    __shared__ __align__(32) value factors[ROWS][DEPTH + PADDING];
    __shared__ int rows[ROWS];

    const int    n_runs = (w.K + COLUMNS - 1)/COLUMNS, run = blockIdx.x % n_runs;
    const tile & own    = tiles[blockIdx.x/n_runs];
    const int    count  = own.count, columns = min(COLUMNS, w.K - run*COLUMNS);
    const int    lane   = threadIdx.x % LANES, group = threadIdx.x/LANES;
    if (count == 0) {
        return;
    }
    if (threadIdx.x < count) {
        rows[threadIdx.x] = own.rows[threadIdx.x];
    }
    __syncthreads();

    // What lies in the buffers beyond the tile's rows and columns reaches only sums that are never stored.
    const char * source = w.data + own.expert*w.expert_bytes + run*w.run_bytes;
    sums totals;
    for (int first = 0; first < w.N; first += DEPTH) {
#pragma unroll
        for (int r = group; r < ROWS; r += THREADS/LANES) {
            if (r < count) {
                factors[r][lane] = ggml_cuda_cast<value>(first + lane < w.N ? dy[size_t(rows[r])*w.N + first + lane] : 0.0f);
            }
        }
#pragma unroll
        for (int n = 0; n < DEPTH; n += THREADS/LANES) { // past the last row it is read again, and multiplied by 0
            Type::read(source + min(first + n + group, w.N - 1)*w.row_bytes, weights[n + group], columns, lane);
        }
        __syncthreads();
        totals.add(factors, weights, count);
        __syncthreads();
    }
    totals.store(reinterpret_cast<float *>(weights), count, [&](int r, float sum) {
        if (threadIdx.x < columns) {
            dx[size_t(rows[r])*w.K + run*COLUMNS + threadIdx.x] = sum;
        }
    });
}

decltype(&multiply_tiles<q4_K>) kernel_for(ggml_type type) {
    switch (type) {
        case GGML_TYPE_F32:     return multiply_tiles<plain<float>>;
        case GGML_TYPE_F16:     return multiply_tiles<plain<half>>;
        case GGML_TYPE_BF16:    return multiply_tiles<plain<nv_bfloat16>>;
        case GGML_TYPE_Q1_0:    return multiply_tiles<by_pairs<QK1_0, QR1_0, dequantize_q1_0>>;
        case GGML_TYPE_Q2_0:    return multiply_tiles<by_pairs<QK2_0, QR2_0, dequantize_q2_0>>;
        case GGML_TYPE_Q4_0:    return multiply_tiles<by_pairs<QK4_0, QR4_0, dequantize_q4_0>>;
        case GGML_TYPE_Q4_1:    return multiply_tiles<by_pairs<QK4_1, QR4_1, dequantize_q4_1>>;
        case GGML_TYPE_Q5_0:    return multiply_tiles<by_pairs<QK5_0, QR5_0, dequantize_q5_0>>;
        case GGML_TYPE_Q5_1:    return multiply_tiles<by_pairs<QK5_1, QR5_1, dequantize_q5_1>>;
        case GGML_TYPE_Q8_0:    return multiply_tiles<by_pairs<QK8_0, QR8_0, dequantize_q8_0>>;
        case GGML_TYPE_Q2_K:    return multiply_tiles<q2_K>;
        case GGML_TYPE_Q3_K:    return multiply_tiles<q3_K>;
        case GGML_TYPE_Q4_K:    return multiply_tiles<q4_K>;
        case GGML_TYPE_Q5_K:    return multiply_tiles<q5_K>;
        case GGML_TYPE_Q6_K:    return multiply_tiles<q6_K>;
        case GGML_TYPE_IQ1_S:   return multiply_tiles<iq1_s>;
        case GGML_TYPE_IQ1_M:   return multiply_tiles<iq1_m>;
        case GGML_TYPE_IQ2_XXS: return multiply_tiles<iq2_xxs>;
        case GGML_TYPE_IQ2_XS:  return multiply_tiles<iq2_xs>;
        case GGML_TYPE_IQ2_S:   return multiply_tiles<iq2_s>;
        case GGML_TYPE_IQ3_XXS: return multiply_tiles<iq3_xxs>;
        case GGML_TYPE_IQ3_S:   return multiply_tiles<iq3_s>;
        case GGML_TYPE_IQ4_NL:  return multiply_tiles<iq4_nl>;
        case GGML_TYPE_IQ4_XS:  return multiply_tiles<iq4_xs>;
        case GGML_TYPE_MXFP4:   return multiply_tiles<mxfp4>;
        default:                return nullptr;
    }
}

void multiply_experts(ggml_backend_cuda_context & ctx, ggml_tensor * node) {
    const ggml_tensor * w = node->src[0], * dy = node->src[1], * ids = node->src[2];
    const int n_rows = ggml_nrows(node), n_experts = w->ne[2], n_tiles = n_rows/ROWS + std::min(n_experts, n_rows);

    ggml_cuda_pool_alloc<tile> tiles(ctx.pool(), n_tiles);
    sort_rows<<<1, 1024, 0, ctx.stream()>>>(
        static_cast<const char *>(ids->data), ids->ne[0], ids->nb[1], n_rows, n_experts, tiles.get(), n_tiles);

    const experts layout = {
        static_cast<const char *>(w->data), w->nb[2], w->nb[1], ggml_row_size(w->type, COLUMNS), int(w->ne[0]), int(w->ne[1]),
    };
    const auto kernel = kernel_for(w->type);
    kernel<<<n_tiles*((layout.K + COLUMNS - 1)/COLUMNS), THREADS, 0, ctx.stream()>>>(
        layout, static_cast<const float *>(dy->data), tiles.get(), static_cast<float *>(node->data));
}

} // namespace

bool engraft_cuda_supports(const ggml_tensor * node) {
    if (!engraft_is_device_product(node)) {
        return false;
    }
    const ggml_tensor * w = node->src[0];
    return node->src[2] ? kernel_for(w->type) && w->ne[2] <= MOST_EXPERTS
                        : w->type != GGML_TYPE_F32 && ggml_get_to_fp32_cuda(w->type);
}

void engraft_cuda_compute(ggml_backend_cuda_context & ctx, ggml_tensor * node) {
    node->src[2] ? multiply_experts(ctx, node) : multiply_dense(ctx, node);
}
