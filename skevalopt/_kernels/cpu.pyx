"""Which vector instructions this processor and operating system can run."""

cdef extern from *:
    """
    #if defined(__x86_64__) || defined(_M_X64)
    #ifdef _MSC_VER
    #include <intrin.h>
    #define read_cpuid(leaf, r) __cpuidex((int*)(r), leaf, 0)
    #define saved_registers() ((unsigned)_xgetbv(0))
    #else
    #include <cpuid.h>
    #define read_cpuid(leaf, r) __cpuid_count(leaf, 0, (r)[0], (r)[1], (r)[2], (r)[3])
    static unsigned saved_registers(void) {
        unsigned low, high;
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
        return low;
    }
    #endif
    #define HAS_ALL(word, bits) (((word) & (bits)) == (bits))
    static int highest_level(void) {
        unsigned top[4], basic[4], extended[4], amd[4];
        read_cpuid(0, top);
        if (top[0] < 7) return 0;
        read_cpuid(1, basic);
        read_cpuid(7, extended);
        read_cpuid(0x80000001, amd);
        /* FMA, MOVBE, OSXSAVE, AVX, F16C; BMI1, AVX2, BMI2; LZCNT; YMM state saved */
        if (!HAS_ALL(basic[2], 0x38401000u) || !HAS_ALL(extended[1], 0x128u)
            || !HAS_ALL(amd[2], 0x20u) || !HAS_ALL(saved_registers(), 0x6u)) return 0;
        /* AVX-512 F, DQ, CD, BW, VL; ZMM state saved */
        return HAS_ALL(extended[1], 0xD0030000u) && HAS_ALL(saved_registers(), 0xE6u) ? 2 : 1;
    }
    #else
    static int highest_level(void) { return 0; }
    #endif
    """
    int highest_level()


def supported_levels():
    """Return the levels that can run here, slowest first."""
    return ("baseline", "avx2", "avx512")[: highest_level() + 1]
