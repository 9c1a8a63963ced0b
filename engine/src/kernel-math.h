#pragma once

#include <cstdint>
#include <cstring>

inline float dot(int64_t n, const float * a, const float * b) {
    float sum = 0;
#pragma omp simd reduction(+:sum)
    for (int64_t i = 0; i < n; ++i) {
        sum += a[i]*b[i];
    }
    return sum;
}

// e^x to a few parts in ten million, in a form that the compiler vectorises. It levels off beyond ±87.
inline float exponential(float x) {
    x = x < -87 ? -87 : x > 87 ? 87 : x;
    const int32_t twos = static_cast<int32_t>(x*1.44269504f + 127.5f);
    const float   r    = x - (twos - 127)*0.693359375f + (twos - 127)*2.12194440e-4f; // ln 2 in two parts
    const int32_t bits = twos << 23;
    float power;
    memcpy(&power, &bits, sizeof(power));
    return power*(1 + r*(1 + r*(1/2.0f + r*(1/6.0f + r*(1/24.0f + r*(1/120.0f + r*(1/720.0f)))))));
}
