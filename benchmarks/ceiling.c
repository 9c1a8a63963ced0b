// Prints how many multiply-adds a second all threads do with AVX-512 VNNI, in 16 bits and in 8, on registers alone.

#include <immintrin.h>
#include <omp.h>
#include <stdio.h>

enum { SUMS = 16, ROUNDS = 20000000 };

#define RATE(instruction, lanes) ({                                                         \
    const double started = omp_get_wtime();                                                 \
    _Pragma("omp parallel") {                                                               \
        __m512i sums[SUMS] = {0};                                                           \
        const __m512i factor = _mm512_set1_epi32(0x35a7c913);                               \
        for (int round = 0; round < ROUNDS; ++round) {                                      \
            _Pragma("GCC unroll 16") for (int i = 0; i < SUMS; ++i) {                       \
                __asm__ volatile(instruction " %1, %1, %0" : "+v"(sums[i]) : "v"(factor));  \
            }                                                                               \
        }                                                                                   \
    }                                                                                       \
    (double) lanes*SUMS*ROUNDS*omp_get_max_threads()/(omp_get_wtime() - started); })

int main(void) {
    printf("%g %g\n", RATE("vpdpwssd", 32), RATE("vpdpbusd", 64));
}
