/* The log of each frame's mel spectrum, for several frames at a time: one in each lane.
 *
 * mel.py and fourier.py explain the steps. Every operation here is the same as there, and in the
 * same order, so that the bytes are too. */
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include <float.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if FLT_EVAL_METHOD == 2 || defined(__FAST_MATH__)
#error "floats would be rounded otherwise than NumPy rounds them"
#endif

/* Compilers make slow work of vectors that are wider than the processor's. */
#if defined(__x86_64__) && !defined(LANES)
#define LANES 8
#elif !defined(LANES)
#define LANES 4
#endif

enum { TARGET, SAMPLES, WINDOW, RADICES, ROOTS, PLACES, SPANS, WEIGHTS, BUFFERS };

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef struct { Floats x, y; } Complex;
typedef struct { float cos, sin; } Root;
typedef struct { int32_t first, count; } Span;

typedef struct {
    Py_buffer view[BUFFERS];
    Py_ssize_t hop, length, size, bands, frames;
    float scale, preemphasis, offset, floor, gain;
    int removes_mean, has_energy, takes_magnitudes;
} Job;

/* All is inlined, so that it is compiled once with AVX2 and once without. */
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#endif

INLINE void transpose(const Floats rows[LANES], Floats columns[LANES]) {
#if LANES == 4
    for (int i = 0; i < LANES; i++)
        columns[i] = (Floats){rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
#else
    Floats pairs[LANES], fours[LANES];
    for (int i = 0; i < LANES; i += 2) {
        pairs[i] = SHUFFLE(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[i + 1] = SHUFFLE(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    for (int i = 0; i < LANES; i += 2) {
        const Floats a = pairs[i / 4 * 4 + i / 2 % 2], b = pairs[i / 4 * 4 + i / 2 % 2 + 2];
        fours[i] = SHUFFLE(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
        fours[i + 1] = SHUFFLE(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
    }
    for (int i = 0; i < 4; i++) {
        columns[i] = SHUFFLE(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        columns[i + 4] = SHUFFLE(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
#endif
}

/* Lanes beyond the last frame repeat it. */
INLINE void load(const Job *job, Py_ssize_t first, Floats *restrict frame) {
    const Py_ssize_t length = job->length;
    const float *starts[LANES], scale = job->scale;
    for (int lane = 0; lane < LANES; lane++)
        starts[lane] = (const float *)job->view[SAMPLES].buf +
                       Py_MIN(first + lane, job->frames - 1) * job->hop;
    Py_ssize_t i = 0;
    for (; i + LANES <= length; i += LANES) {
        Floats rows[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            Floats row;
            memcpy(&row, starts[lane] + i, sizeof row);
            rows[lane] = row * scale;
        }
        transpose(rows, frame + i);
    }
    for (; i < length; i++)
        for (int lane = 0; lane < LANES; lane++) frame[i][lane] = starts[lane][i] * scale;
}

/* Gives the energy, if that is wanted. Taking away a zero changes nothing, so it needs no branch. */
INLINE Floats prepare(const Job *job, Floats *restrict frame) {
    const Py_ssize_t length = job->length, size = job->size;
    const float *window = job->view[WINDOW].buf, preemphasis = job->preemphasis;
    Floats total = {0}, energy = {0};
    if (job->removes_mean)
        for (Py_ssize_t i = 0; i < length; i++) total += frame[i];
    const Floats mean = total / (float)length;
    if (job->has_energy)
        for (Py_ssize_t i = 0; i < length; i++) energy += (frame[i] - mean) * (frame[i] - mean);
    if (preemphasis != 0) {
        Floats last = frame[0] - mean;
        for (Py_ssize_t i = 0; i < length; i++) {
            const Floats value = frame[i] - mean;
            frame[i] = (value - last * preemphasis) * window[i];
            last = value;
        }
    } else {
        for (Py_ssize_t i = 0; i < length; i++) frame[i] = (frame[i] - mean) * window[i];
    }
    memset(frame + length, 0, (size - length) * sizeof *frame);
    return energy;
}

INLINE Complex plus(Complex a, Complex b) { return (Complex){a.x + b.x, a.y + b.y}; }
INLINE Complex minus(Complex a, Complex b) { return (Complex){a.x - b.x, a.y - b.y}; }
INLINE Complex times(Complex a, float factor) { return (Complex){a.x * factor, a.y * factor}; }

INLINE Complex turned(Complex a, Root root) {
    return (Complex){a.x * root.cos - a.y * root.sin, a.x * root.sin + a.y * root.cos};
}

INLINE void cross(Complex a, Complex b, Complex *less, Complex *more) {
    *less = (Complex){a.x + b.y, a.y - b.x};
    *more = (Complex){a.x - b.y, a.y + b.x};
}

INLINE void butterfly(int radix, const Complex x[], Complex y[]) {
    const float sin_120 = 0.8660254f, cos_72 = 0.309017f, cos_144 = -0.809017f;
    const float sin_72 = 0.95105654f, sin_144 = 0.58778524f;
    if (radix == 2) {
        y[0] = plus(x[0], x[1]), y[1] = minus(x[0], x[1]);
    } else if (radix == 3) {
        const Complex both = plus(x[1], x[2]);
        y[0] = plus(x[0], both);
        cross(minus(x[0], times(both, 0.5f)), times(minus(x[1], x[2]), sin_120), y + 1, y + 2);
    } else if (radix == 4) {
        const Complex even = plus(x[0], x[2]), odd = plus(x[1], x[3]);
        y[0] = plus(even, odd), y[2] = minus(even, odd);
        cross(minus(x[0], x[2]), minus(x[1], x[3]), y + 1, y + 3);
    } else {
        const Complex outer = plus(x[1], x[4]), inner = plus(x[2], x[3]);
        const Complex outer_gap = minus(x[1], x[4]), inner_gap = minus(x[2], x[3]);
        y[0] = plus(x[0], plus(outer, inner));
        cross(plus(x[0], plus(times(outer, cos_72), times(inner, cos_144))),
              plus(times(outer_gap, sin_72), times(inner_gap, sin_144)), y + 1, y + 4);
        cross(plus(x[0], plus(times(outer, cos_144), times(inner, cos_72))),
              minus(times(outer_gap, sin_144), times(inner_gap, sin_72)), y + 2, y + 3);
    }
}

/* Values move by their parts, since compilers copy a whole struct in narrow pieces. */
INLINE void pass(const Job *job, int radix, Py_ssize_t bins, Complex *restrict values) {
    const int32_t *places = job->view[PLACES].buf;
    const Root *roots = job->view[ROOTS].buf;
    const Py_ssize_t span = job->size / 2 / (bins * radix);
    for (Py_ssize_t k = 0; k < bins; k++)
        for (Complex *at = values + places[k], *end = at + span; at < end; at++) {
            Complex x[5], y[5];
            for (int j = 0; j < radix; j++) {
                const Complex value = {at[j * span].x, at[j * span].y};
                x[j] = j && bins > 1 ? turned(value, roots[2 * span * j * k]) : value;
            }
            butterfly(radix, x, y);
            for (int j = 0; j < radix; j++) at[j * span].x = y[j].x, at[j * span].y = y[j].y;
        }
}

INLINE void transform(const Job *job, Complex *values) {
    const int32_t *radix = job->view[RADICES].buf;
    for (Py_ssize_t bins = 1; bins < job->size / 2; bins *= *radix++) {
#define PASS(radix) (bins > 1 ? pass(job, radix, bins, values) : pass(job, radix, 1, values))
        if (*radix == 2) PASS(2);
        else if (*radix == 3) PASS(3);
        else if (*radix == 4) PASS(4);
        else PASS(5);
    }
}

INLINE Floats power_of(Complex a) { return (a.x * a.x + a.y * a.y) * 0.25f; }

INLINE void part(const Job *job, const Complex *values, Floats *restrict powers) {
    const int32_t *places = job->view[PLACES].buf;
    const Root *roots = job->view[ROOTS].buf;
    const Py_ssize_t half = job->size / 2;
    for (Py_ssize_t k = 0; k <= half / 2; k++) {
        const Complex *a = values + places[k], *b = values + places[k ? half - k : 0];
        const Complex even = {a->x + b->x, a->y - b->y};
        const Complex odd = turned((Complex){a->y + b->y, b->x - a->x}, roots[k]);
        powers[k] = power_of(plus(even, odd));
        powers[half - k] = power_of(minus(even, odd));
    }
    if (job->takes_magnitudes)
        for (float *each = (float *)powers; each < (float *)(powers + half + 1); each++)
            *each = __builtin_sqrtf(*each);
}

INLINE void sum_bands(const Job *job, const Floats *powers, Floats *restrict sums) {
    const Span *spans = job->view[SPANS].buf;
    const float *weight = job->view[WEIGHTS].buf;
    for (Py_ssize_t band = 0; band < job->bands; band++) {
        Floats sum = {0};
        for (int32_t i = 0; i < spans[band].count; i++)
            sum += powers[spans[band].first + i] * *weight++;
        sums[band] = sum;
    }
}

/* As one loop, it would be too long a chain for the processor to overlap its rounds. */
INLINE void take_logs(const Job *job, Floats *restrict sums, Floats *restrict ratios) {
    const Floats floor = (Floats){0} + job->floor;
    const float offset = job->offset, gain = job->gain;
    const Py_ssize_t rows = job->has_energy + job->bands;
    for (Py_ssize_t row = 0; row < rows; row++) {
        const Floats sum = sums[row] + offset;
        const Ints is_low = sum < floor, bits = (is_low & (Ints)floor) | (~is_low & (Ints)sum);
        const Ints exponent = (bits - 0x3f3504f3) >> 23;
        const Floats fraction = (Floats)(bits - exponent * (1 << 23));
        ratios[row] = (fraction - 1) / (fraction + 1);
        sums[row] = __builtin_convertvector(exponent, Floats) * 0.6931472f + (sum - sum);
    }
    for (Py_ssize_t row = 0; row < rows; row++) {
        const Floats square = ratios[row] * ratios[row];
        const Floats series =
            (((2.f / 9 * square + 2.f / 7) * square + 2.f / 5) * square + 2.f / 3) * square + 2;
        sums[row] = (sums[row] + series * ratios[row]) * gain;
    }
}

INLINE void store(const Job *job, Py_ssize_t first, const Floats *logs) {
    const Py_buffer *target = &job->view[TARGET];
    const Py_ssize_t rows = target->shape[0], down = target->strides[0];
    const Py_ssize_t across = target->strides[1], lanes = Py_MIN(job->frames - first, LANES);
    char *out = (char *)target->buf + first * across;
    Py_ssize_t row = 0;
    if (lanes == LANES && across == sizeof(float))
        for (; row < rows; row++) memcpy(out + row * down, logs + row, sizeof *logs);
    for (; row < rows; row++)
        for (int lane = 0; lane < lanes; lane++)
            memcpy(out + row * down + lane * across, (const float *)(logs + row) + lane, 4);
}

INLINE void analyse(const Job *job, Floats *frame) {
    Floats *powers = frame + job->size, *sums = powers + job->size / 2 + 1;
    for (Py_ssize_t first = 0; first < job->frames; first += LANES) {
        load(job, first, frame);
        sums[0] = prepare(job, frame);
        transform(job, (Complex *)frame);
        part(job, (Complex *)frame, powers);
        sum_bands(job, powers, sums + job->has_energy);
        take_logs(job, sums, sums + job->bands + 1);
        store(job, first, sums);
    }
}

#ifdef __x86_64__
#define HAS_AVX2 __builtin_cpu_supports("avx2")
__attribute__((target("avx2")))
#else
#define HAS_AVX2 0
#endif
static void analyse_with_avx2(const Job *job, Floats *room) { analyse(job, room); }

static void analyse_plainly(const Job *job, Floats *room) { analyse(job, room); }

static int tables_fit(const Job *job) {
    const Py_buffer *view = job->view;
    const int32_t *radices = view[RADICES].buf, *places = view[PLACES].buf;
    const Span *spans = view[SPANS].buf;
    Py_ssize_t half = job->size / 2, product = 1, weights = 0;
    if (view[ROOTS].shape[1] != 2 || view[SPANS].shape[1] != 2 || view[PLACES].shape[0] != half)
        return 0;
    for (Py_ssize_t i = 0; i < view[RADICES].shape[0]; product *= radices[i++]) {
        if (radices[i] < 2 || radices[i] > 5 || product * radices[i] > half) return 0;
        for (Py_ssize_t k = 0; k < product; k++)
            if (places[k] > half - half / product) return 0;
    }
    for (Py_ssize_t i = 0; i < half; i++)
        if (places[i] < 0 || places[i] >= half) return 0;
    for (const Span *span = spans; span < spans + job->bands; weights += span++->count)
        if (span->first < 0 || span->count < 0 || span->count > half + 1 - span->first) return 0;
    return 2 * product == job->size && weights == view[WEIGHTS].shape[0];
}

/* Also reads the job's sizes from its arrays. */
static int fits(Job *job) {
    static const int axes[BUFFERS] = {2, 1, 1, 1, 2, 1, 2, 1};
    const Py_buffer *view = job->view;
    for (int i = 0; i < BUFFERS; i++)
        if (view[i].ndim != axes[i] || view[i].itemsize != 4) return 0;
    job->length = view[WINDOW].shape[0], job->size = view[ROOTS].shape[0];
    job->bands = view[SPANS].shape[0], job->frames = view[TARGET].shape[1];
    const Py_ssize_t spare = view[SAMPLES].shape[0] - job->length;
    return job->length > 0 && job->length <= job->size && job->hop > 0 && spare >= 0 &&
           job->frames - 1 <= spare / job->hop &&
           view[TARGET].shape[0] == job->has_energy + job->bands && tables_fit(job);
}

static void run(const Job *job, int may_use_avx2) {
    const size_t count = job->size + job->size / 2 + 1 + 2 * (job->bands + 1);
    void *room;
    if (posix_memalign(&room, 64, count * sizeof(Floats))) {
        PyErr_NoMemory();
        return;
    }
    Py_BEGIN_ALLOW_THREADS
    (may_use_avx2 && HAS_AVX2 ? analyse_with_avx2 : analyse_plainly)(job, room);
    Py_END_ALLOW_THREADS
    free(room);
}

static PyObject *log_mel(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given[BUFFERS];
    Job job;
    int held = 0, may_use_avx2 = 1;
    if (!PyArg_ParseTuple(arguments, "OO(OOOOOO)n(fffff)(ppp)|p", given + TARGET, given + SAMPLES,
                          given + WINDOW, given + RADICES, given + ROOTS, given + PLACES,
                          given + SPANS, given + WEIGHTS, &job.hop, &job.scale, &job.preemphasis,
                          &job.offset, &job.floor, &job.gain, &job.removes_mean, &job.has_energy,
                          &job.takes_magnitudes, &may_use_avx2))
        return NULL;
    for (; held < BUFFERS; held++) {
        const int flags = held == TARGET ? PyBUF_STRIDES | PyBUF_WRITABLE : PyBUF_C_CONTIGUOUS;
        if (PyObject_GetBuffer(given[held], &job.view[held], flags)) break;
    }
    if (held == BUFFERS && fits(&job)) run(&job, may_use_avx2);
    else if (held == BUFFERS) PyErr_SetString(PyExc_ValueError, "the arrays do not fit together");
    while (held--) PyBuffer_Release(&job.view[held]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {{"log_mel", log_mel, METH_VARARGS, NULL}, {0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_mel", .m_methods = methods};

PyMODINIT_FUNC PyInit__mel(void) { return PyModule_Create(&module); }
