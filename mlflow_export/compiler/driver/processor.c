#include "processor.h"

#define HAS(word, bits) (((word) & (bits)) == (bits))
#define BIT(number) (1u << (number))

#if defined(__x86_64__)

typedef struct {
    mlx_u32 a, b, c, d;
} registers;

static registers cpuid(mlx_u32 leaf, mlx_u32 part) {
    registers r;
    __asm__ volatile("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(part));
    return r;
}

mlx_u32 mlx_processor_flags(void) {
    registers basic = cpuid(1, 0), extended = cpuid(0x80000001, 0);
    /* SSE3, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT; LAHF. */
    if (!HAS(basic.c, BIT(0) | BIT(9) | BIT(13) | BIT(19) | BIT(20) | BIT(23)) ||
        !HAS(extended.c, BIT(0)))
        return 0;
    mlx_u32 flags = MLX_X86_64_V2, saved, unused;
    /* FMA, MOVBE, OSXSAVE, AVX, F16C; LZCNT. */
    if (!HAS(basic.c, BIT(12) | BIT(22) | BIT(27) | BIT(28) | BIT(29)) ||
        !HAS(extended.c, BIT(5)) || cpuid(0, 0).a < 7)
        return flags;
    /* The registers that the operating system saves. */
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    registers newer = cpuid(7, 0);
    /* XMM and YMM; BMI1, AVX2, BMI2. */
    if (!HAS(saved, 0x06) || !HAS(newer.b, BIT(3) | BIT(5) | BIT(8))) return flags;
    flags |= MLX_X86_64_V3;
    if (newer.a >= 1 && HAS(cpuid(7, 1).a, BIT(4))) flags |= MLX_AVXVNNI;
    /* Masks and ZMM; AVX-512 F, DQ, CD, BW, VL. */
    if (!HAS(saved, 0xe0) || !HAS(newer.b, BIT(16) | BIT(17) | BIT(28) | BIT(30) | BIT(31)))
        return flags;
    return flags | MLX_X86_64_V4 | (HAS(newer.c, BIT(11)) ? MLX_AVX512VNNI : 0);
}

#elif defined(__aarch64__)

mlx_u32 mlx_processor_flags(void) {
    enum { HWCAP = 16, FPHP = BIT(9), ASIMDHP = BIT(10), ASIMDDP = BIT(20) };
    enum { HWCAP2 = 26, I8MM = BIT(13) };
    unsigned long first = getauxval(HWCAP), second = getauxval(HWCAP2);
    return (HAS(first, ASIMDDP) ? MLX_DOTPROD : 0) | (HAS(second, I8MM) ? MLX_I8MM : 0) |
           (HAS(first, FPHP | ASIMDHP) ? MLX_FULLFP16 : 0);
}

#else

mlx_u32 mlx_processor_flags(void) { return 0; }

#endif

#ifndef MLX_CPU_FOLDER
#define MLX_CPU_FOLDER "/sys/devices/system/cpu"
#endif

static int has_core(const mlx_cores *cores, int core) {
    return cores->mask[core / MLX_WORD_BITS] >> core % MLX_WORD_BITS & 1;
}

static char *append(char *end, const char *text) {
    while ((*end = *text++)) end++;
    return end;
}

/* Returns the number in one of a core's files, or 0. */
static mlx_u32 read_number(int core, const char *name) {
    enum { READ_ONLY_CLOSED_ON_EXEC = 02000000 };
    char path[sizeof MLX_CPU_FOLDER + 64], digits[9];
    char *end = append(path, MLX_CPU_FOLDER "/cpu");
    for (int unit = 1000; unit; unit /= 10)
        if (core >= unit || unit == 1) *end++ = (char)('0' + core / unit % 10);
    append(end, name);
    int file = open(path, READ_ONLY_CLOSED_ON_EXEC);
    if (file < 0) return 0;
    int count = (int)read(file, digits, sizeof digits);
    close(file);
    mlx_u32 number = 0;
    for (int n = 0; n < count && digits[n] >= '0' && digits[n] <= '9'; n++)
        number = number * 10 + (mlx_u32)(digits[n] - '0');
    return number;
}

/* Leaves out the slowest kind of core, if it has under `percent` of the fastest's speed. All the
 * faster kinds count together. Returns 0 if some core's speed is unknown. */
static int keep_big(mlx_cores *cores, const char *name, unsigned percent) {
    mlx_u32 speeds[MLX_MOST_CORES], slowest = ~0u, fastest = 0;
    for (int core = 0; core < MLX_MOST_CORES; core++) {
        speeds[core] = 0;
        if (!has_core(cores, core)) continue;
        if (!(speeds[core] = read_number(core, name))) return 0;
        if (speeds[core] < slowest) slowest = speeds[core];
        if (speeds[core] > fastest) fastest = speeds[core];
    }
    mlx_cores big = {.leaves_some_out = 1};
    for (int core = 0; core < MLX_MOST_CORES; core++) {
        if (speeds[core] <= slowest + slowest / 8) continue; /* Cores of one kind differ a little. */
        big.mask[core / MLX_WORD_BITS] |= 1ul << core % MLX_WORD_BITS;
        big.count++;
    }
    /* One prime core alone is slower than it is with the others' help. */
    if (big.count > 1 && 100ull * slowest < (unsigned long long)percent * fastest) *cores = big;
    return 1;
}

void mlx_choose_cores(mlx_cores *cores) {
    *cores = (mlx_cores){0};
    if (sched_getaffinity(0, sizeof cores->mask, cores->mask) == 0)
        for (int core = 0; core < MLX_MOST_CORES; core++) cores->count += has_core(cores, core);
    if (cores->count < 1) cores->count = 1;
    /* A little core also does less in a cycle, which its capacity shows and its clock does not. */
    if (cores->count > 2 && !keep_big(cores, "/cpu_capacity", 60))
        keep_big(cores, "/cpufreq/cpuinfo_max_freq", 85);
}
