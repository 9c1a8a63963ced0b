// What ggml-cuda.cu calls in device-cuda.cu.
#pragma once

#include "ggml.h"

struct ggml_backend_cuda_context;

bool engraft_cuda_supports(const ggml_tensor * node);
void engraft_cuda_compute(ggml_backend_cuda_context & ctx, ggml_tensor * node);
