#version 450

// The product of device-product.h, in F32. A workgroup multiplies a tile of dy's rows by COLUMNS columns of W, which
// it dequantises into shared memory, DEPTH rows at a time. With experts, count_experts.comp has sorted the rows into
// tiles of one expert each, so an expert with no rows is never read.

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require

#include "../ggml/src/ggml-vulkan/vulkan-shaders/types.glsl"

layout(constant_id = 0) const uint QUADS = 1; // a thread holds 4 columns of 4*QUADS rows

const uint THREADS = 256, LANES = 32, COLUMNS = 4*LANES, DEPTH = 16;
const uint ROW_QUADS = THREADS/LANES*QUADS, ROWS = 4*ROW_QUADS, NONE = 0xffffffffu;

layout(local_size_x = THREADS) in;

layout(push_constant) uniform parameters {
    uint K, N, n_rows;
    uint used;        // experts for each token, or 0 for one matrix
    uint rows_offset; // where the tiles' rows start in `sorted`
    uint dy_offset;
} p;

layout(binding = 0) readonly buffer A { A_TYPE data_a[]; };
#ifdef A_TYPE_PACKED16
layout(binding = 0) readonly buffer A16 { A_TYPE_PACKED16 data_a_packed16[]; };
#endif
#ifdef A_TYPE_PACKED32
layout(binding = 0) readonly buffer A32 { A_TYPE_PACKED32 data_a_packed32[]; };
#endif
#ifdef A_TYPE_PACKED64
layout(binding = 0) readonly buffer A64 { A_TYPE_PACKED64 data_a_packed64[]; };
#endif
layout(binding = 1) readonly  buffer B { float dy[]; };
layout(binding = 2) readonly  buffer C { uint  sorted[]; };
layout(binding = 3) writeonly buffer D { float dx[]; };

#include "../ggml/src/ggml-vulkan/vulkan-shaders/dequant_funcs.glsl"

shared float weights[DEPTH][COLUMNS];
shared vec4  factors[DEPTH][ROW_QUADS + 1];
shared uint  rows[ROWS];

// Puts a pair of weights from that row of W, counted over all experts, into weights[n].
void read_pair(uint row, uint n, uint column) {
#if QUANT_K == 1
    const uint at = column % COLUMNS;
    weights[n][at]     = dequantize1(row*p.K + column, 0, 0);
    weights[n][at + 1] = column + 1 < p.K ? dequantize1(row*p.K + column + 1, 0, 0) : 0;
#else
    const uint block = row*(p.K/QUANT_K) + column/QUANT_K, within = column % QUANT_K/QUANT_R;
    const uint at    = (column - column % QUANT_K + within) % COLUMNS;
    const vec2 scale = get_dm(block, 0), pair = dequantize(block, within, 0)*scale.x + scale.y;
    weights[n][at] = pair.x;
    weights[n][at + (QUANT_R == 1 ? 1 : QUANT_K/2)] = pair.y;
#endif
}

float factor(uint r, uint n) {
    return rows[r] != NONE && n < p.N ? dy[p.dy_offset + rows[r]*p.N + n] : 0;
}

void main() {
    const uint thread = gl_LocalInvocationID.x, tile = gl_WorkGroupID.y, first_column = gl_WorkGroupID.x*COLUMNS;
    if (p.used > 0 && tile >= sorted[0]) {
        return;
    }
#ifdef NEEDS_INIT_IQ_SHMEM
    init_iq_shmem(gl_WorkGroupSize);
#endif
    const uint expert = p.used > 0 ? sorted[1 + 2*tile] : 0;
    const uint count  = p.used > 0 ? sorted[2 + 2*tile] : min(ROWS, p.n_rows - tile*ROWS);
    if (thread < ROWS) {
        uint row = thread < count ? tile*ROWS + thread : NONE;
        if (row != NONE && p.used > 0) {
            const uint token_and_slot = sorted[p.rows_offset + row];
            row = (token_and_slot >> 16)*p.used + (token_and_slot & 0xffff);
        }
        rows[thread] = row;
    }
    barrier();

    const uint lane = thread % LANES, first_quad = thread/LANES*QUADS;
    mat4 sums[QUADS]; // a matrix's columns are the result's rows
    [[unroll]] for (uint quad = 0; quad < QUADS; ++quad) {
        sums[quad] = mat4(0);
    }
    for (uint first = 0; first < p.N; first += DEPTH) {
        [[unroll]] for (uint i = 0; i < DEPTH*COLUMNS/2; i += THREADS) {
            const uint n = (i + thread)/(COLUMNS/2), column = first_column + 2*thread % COLUMNS;
            if (column < p.K) { // past the last row it is read again, and multiplied by 0
                read_pair(expert*p.N + min(first + n, p.N - 1), n, column);
            }
        }
        if (thread < DEPTH*ROW_QUADS) {
            const uint n = first + thread % DEPTH, r = thread/DEPTH*4;
            factors[thread % DEPTH][r/4] = vec4(factor(r, n), factor(r + 1, n), factor(r + 2, n), factor(r + 3, n));
        }
        barrier();
        if (4*first_quad < count) {
            [[unroll]] for (uint n = 0; n < DEPTH; ++n) {
                const vec4 w = vec4(weights[n][lane], weights[n][lane + LANES], weights[n][lane + 2*LANES], weights[n][lane + 3*LANES]);
                [[unroll]] for (uint quad = 0; quad < QUADS; ++quad) {
                    const vec4 by = factors[n][first_quad + quad];
                    [[unroll]] for (uint r = 0; r < 4; ++r) {
                        sums[quad][r] = fma(w, vec4(by[r]), sums[quad][r]);
                    }
                }
            }
        }
        barrier();
    }
    [[unroll]] for (uint r = 0; r < 4*QUADS; ++r) {
        const uint row = rows[4*first_quad + r];
        [[unroll]] for (uint c = 0; c < 4; ++c) {
            const uint column = first_column + lane + c*LANES;
            if (row != NONE && column < p.K) {
                dx[row*p.K + column] = sums[r/4][r % 4][c];
            }
        }
    }
}
