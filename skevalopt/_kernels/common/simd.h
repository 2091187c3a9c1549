/* Compiler hints that Cython cannot spell. */
#ifndef SKEVALOPT_SIMD_H
#define SKEVALOPT_SIMD_H

#if defined(__GNUC__) || defined(__clang__)
/* GCC deletes the calls of a function that does nothing but prefetch; the empty asm prevents it. */
static inline void skevalopt_prefetch(const void* address) {
    __builtin_prefetch(address);
    __asm__ volatile("");
}
#elif defined(_M_X64)
#include <xmmintrin.h>
#define skevalopt_prefetch(address) _mm_prefetch((const char*)(address), _MM_HINT_T0)
#else
#define skevalopt_prefetch(address) ((void)0)
#endif

#ifdef _MSC_VER
#include <intrin.h>
static inline int skevalopt_lowest_bit(unsigned long long bits) {
    unsigned long place;
    _BitScanForward64(&place, bits);
    return (int)place;
}
#else
#define skevalopt_lowest_bit __builtin_ctzll
#endif

#endif
