#pragma once

#include <cstdint>

inline float dot(int64_t n, const float * a, const float * b) {
    float sum = 0;
#pragma omp simd reduction(+:sum)
    for (int64_t i = 0; i < n; ++i) {
        sum += a[i]*b[i];
    }
    return sum;
}
