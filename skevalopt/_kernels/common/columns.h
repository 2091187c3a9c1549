/* Block-wise reading of a NumPy column of any real dtype, stride, alignment and byte order.
 * Kernels see only int64 or float64 blocks, so each is written once and no input is copied. */
#ifndef SKEVALOPT_COLUMNS_H
#define SKEVALOPT_COLUMNS_H
#include <math.h>
#include <stdint.h>
#include <string.h>

#define BLOCK 512
#define NOT_A_LABEL INT64_MIN

typedef struct {
    const char* data;
    Py_ssize_t size, stride;
    char kind;
    int itemsize, swapped;
} Column;

static inline int64_t label_of_float(double x) {
    int64_t whole = fabs(x) < 9.2e18 ? (int64_t)x : NOT_A_LABEL;
    return (double)whole == x ? whole : NOT_A_LABEL;
}

#define AS_IT_IS(x) (x)
#define AS_FLAG(x) ((x) != 0)

#define READ_ITEMS(type, convert) { \
    type item; \
    if (c->swapped) for (Py_ssize_t i = 0; i < count; i++) { \
        char bytes[sizeof(type)]; \
        for (size_t b = 0; b < sizeof(type); b++) bytes[sizeof(type) - 1 - b] = from[i * step + (Py_ssize_t)b]; \
        memcpy(&item, bytes, sizeof(type)); \
        buffer[i] = convert(item); \
    } else if (step == sizeof(type)) for (Py_ssize_t i = 0; i < count; i++) { \
        memcpy(&item, from + i * sizeof(type), sizeof(type)); \
        buffer[i] = convert(item); \
    } else for (Py_ssize_t i = 0; i < count; i++) { \
        memcpy(&item, from + i * step, sizeof(type)); \
        buffer[i] = convert(item); \
    } \
    return buffer; }

#define DEFINE_READER(name, target, own_kind, from_float) \
static inline const target* name##_converted(const Column* c, const char* from, Py_ssize_t count, target* buffer) { \
    const Py_ssize_t step = c->stride; \
    switch (c->kind * 16 + c->itemsize) { \
        case 'b' * 16 + 1: READ_ITEMS(uint8_t, AS_FLAG) \
        case 'i' * 16 + 1: READ_ITEMS(int8_t, AS_IT_IS) \
        case 'i' * 16 + 2: READ_ITEMS(int16_t, AS_IT_IS) \
        case 'i' * 16 + 4: READ_ITEMS(int32_t, AS_IT_IS) \
        case 'i' * 16 + 8: READ_ITEMS(int64_t, AS_IT_IS) \
        case 'u' * 16 + 1: READ_ITEMS(uint8_t, AS_IT_IS) \
        case 'u' * 16 + 2: READ_ITEMS(uint16_t, AS_IT_IS) \
        case 'u' * 16 + 4: READ_ITEMS(uint32_t, AS_IT_IS) \
        case 'u' * 16 + 8: READ_ITEMS(uint64_t, AS_IT_IS) \
        case 'f' * 16 + 4: READ_ITEMS(float, from_float) \
        default: READ_ITEMS(double, from_float) \
    } \
} \
static inline const target* name(const Column* c, Py_ssize_t start, Py_ssize_t count, target* buffer) { \
    const char* from = c->data + start * c->stride; \
    if (c->kind == own_kind && c->itemsize == 8 && c->stride == 8 && !c->swapped && (uintptr_t)from % 8 == 0) \
        return (const target*)from; \
    return name##_converted(c, from, count, buffer); \
}

DEFINE_READER(read_integers, int64_t, 'i', label_of_float)
DEFINE_READER(read_doubles, double, 'f', AS_IT_IS)

/* Eight running sums fill the vector lanes, and fix the order whatever the compiler or level. */
static inline double block_sum(const double* values, const double* weights, Py_ssize_t count) {
    double s[8] = {0}, total = 0;
    Py_ssize_t i = 0;
    if (count >= 8) {
        if (weights) {
            for (; i + 8 <= count; i += 8) {
                #pragma omp simd
                for (int j = 0; j < 8; j++) s[j] += values[i + j] * weights[i + j];
            }
        } else {
            for (; i + 8 <= count; i += 8) {
                #pragma omp simd
                for (int j = 0; j < 8; j++) s[j] += values[i + j];
            }
        }
        total = ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7]));
    }
    for (; i < count; i++) total += weights ? values[i] * weights[i] : values[i];
    return total;
}

/* Adds the first four powers of the scaled values to `sums`, in the manner of block_sum. */
static inline void add_powers(const double* values, double scale, Py_ssize_t count, double* sums) {
    double s[4][8] = {{0}};
    Py_ssize_t i = 0;
    #define ADD_POWERS(value, j) { \
        double x = scale * (value), square = x * x; \
        s[0][j] += x; s[1][j] += square; s[2][j] += square * x; s[3][j] += square * square; }
    for (; i + 8 <= count; i += 8) {
        #pragma omp simd
        for (int j = 0; j < 8; j++) ADD_POWERS(values[i + j], j)
    }
    for (int p = 0; p < 4; p++) { sums[p] += block_sum(s[p], NULL, 8); s[p][0] = 0; }
    for (; i < count; i++) ADD_POWERS(values[i], 0)
    for (int p = 0; p < 4; p++) sums[p] += s[p][0];
}

static inline uint64_t bits_of(double x) { uint64_t b; memcpy(&b, &x, 8); return b; }
static inline double double_of(uint64_t b) { double x; memcpy(&x, &b, 8); return x; }

#endif
