/* Compiler hints that Cython cannot spell. */
#ifndef SKEVALOPT_SIMD_H
#define SKEVALOPT_SIMD_H

#if defined(__GNUC__) || defined(__clang__)
#define skevalopt_prefetch(address) __builtin_prefetch(address)
#elif defined(_M_X64)
#include <xmmintrin.h>
#define skevalopt_prefetch(address) _mm_prefetch((const char*)(address), _MM_HINT_T0)
#else
#define skevalopt_prefetch(address) ((void)0)
#endif

#endif
