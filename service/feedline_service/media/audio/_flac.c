/* Decodes a whole FLAC file (RFC 9639) to floats. It declines at anything unusual or unsound,
   and leaves that file to libsndfile, so the two cannot disagree about one. */
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
enum { MOST_ORDER = 32, MOST_DEPTH = 24, PEEKED = 57, INFO_END = 42 };
enum { LEFT_SIDE = 8, SIDE_RIGHT, MID_SIDE };

typedef struct {
    const uint8_t *data;
    size_t size, at; /* In bytes, and in bits. Past the end, it reads zeros. */
} Bits;

typedef struct {
    uint32_t most_block, rate, channels, depth;
    size_t length;
    float *target;
    int32_t *blocks;
} Stream;

static uint16_t crc16_tables[8][256];

/* At least PEEKED bits, at the top. */
INLINE uint64_t peek(const Bits *bits) {
    size_t byte = bits->at >> 3;
    uint64_t word = 0;
    if (__builtin_expect(byte + 8 <= bits->size, 1)) {
        memcpy(&word, bits->data + byte, 8);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
        word = __builtin_bswap64(word);
#endif
    } else {
        for (size_t i = byte; i < byte + 8; i++) word = word << 8 | (i < bits->size ? bits->data[i] : 0);
    }
    return word << (bits->at & 7);
}

INLINE uint32_t take(Bits *bits, int count) {
    uint32_t value = peek(bits) >> 1 >> (63 - count);
    bits->at += count;
    return value;
}

INLINE int32_t take_signed(Bits *bits, int count) {
    int32_t value = count ? (int64_t)peek(bits) >> (64 - count) : 0;
    bits->at += count;
    return value;
}

/* The zeros before the next one, or -1 if the file ends first. */
INLINE int64_t take_unary(Bits *bits) {
    for (int64_t zeros = 0; bits->at < bits->size * 8; zeros += PEEKED, bits->at += PEEKED) {
        int run = __builtin_clzll(peek(bits) | 1);
        if (run < PEEKED) return bits->at += run + 1, zeros + run;
    }
    return -1;
}

INLINE int32_t unfolded(uint32_t folded) { return (int32_t)(folded >> 1) ^ -(int32_t)(folded & 1); }

INLINE int read_rice(Bits *from, int k, int32_t *out, const int32_t *end) {
    Bits bits = *from;
    while (out < end) {
        /* Three codes nearly always fit in one look, and then none waits for memory. */
        if (end - out >= 3) {
            uint64_t word = peek(&bits);
            unsigned used = 0;
            for (int i = 0; i < 3; i++) {
                unsigned zeros = __builtin_clzll(word | 1), length = zeros + 1 + k;
                /* The code's leading one counts for 1 << k, which is taken off again. */
                out[i] = unfolded((uint32_t)(word >> (-length & 63)) + ((zeros - 1) << k));
                word <<= length & 63;
                used += length;
            }
            if (__builtin_expect(used <= PEEKED, 1)) {
                bits.at += used, out += 3;
                continue;
            }
        }
        int64_t zeros = take_unary(&bits);
        if (zeros < 0 || zeros >> (31 - k)) return 0;
        *out++ = unfolded((uint32_t)zeros << k | take(&bits, k));
    }
    *from = bits;
    return 1;
}

INLINE int read_residual(Bits *bits, int32_t *block, int size, int order) {
    int method = take(bits, 2), split = take(bits, 4), each = size >> split;
    if (method > 1 || each << split != size || each < order) return 0;
    for (int part = 0; part < 1 << split; part++) {
        int32_t *out = block + (part ? part * each : order), *end = block + (part + 1) * each;
        int k = take(bits, 4 + method);
        if (k != (16 << method) - 1) {
            if (!read_rice(bits, k, out, end)) return 0;
        } else {
            for (int width = take(bits, 5); out < end;) *out++ = take_signed(bits, width);
        }
    }
    return 1;
}

/* Gives 0 if a sample does not fit in `depth` bits. */
INLINE int predict(int32_t *block, int size, const int64_t *restrict weights, int order, int shift, int depth) {
    int64_t last = block[order - 1], half = (int64_t)1 << (depth - 1);
    uint64_t seen = 0;
    for (int i = order; i < size; i++) {
        int64_t sum = 0;
        for (int j = order - 1; j > 0; j--) sum += weights[j] * block[i - 1 - j];
        /* The compiler must add the newest sample last, since all else can be done ahead. */
        __asm__("" : "+r"(sum));
        int64_t sample = block[i] + ((sum + weights[0] * last) >> shift);
        seen |= sample + half;
        block[i] = last = (int32_t)sample;
    }
    return !(seen >> depth);
}

INLINE int read_predicted(Bits *bits, int32_t *block, int size, int depth, int type) {
    static const int8_t fixed[5][4] = {{0}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};
    int order = type < 32 ? type - 8 : type - 31, shift = 0;
    int64_t weights[MOST_ORDER];
    if (order >= size) return 0;
    for (int i = 0; i < order; i++) block[i] = take_signed(bits, depth);
    int precision = type < 32 ? 0 : take(bits, 4) + 1;
    if (precision == 16 || (precision && (shift = take_signed(bits, 5)) < 0)) return 0;
    for (int i = 0; i < order; i++) weights[i] = precision ? take_signed(bits, precision) : fixed[order][i];
    if (!read_residual(bits, block, size, order)) return 0;
    switch (order) {
#define UNROLLED(n) case n: return predict(block, size, weights, n, shift, depth);
        UNROLLED(1) UNROLLED(2) UNROLLED(3) UNROLLED(4) UNROLLED(5) UNROLLED(6)
        UNROLLED(7) UNROLLED(8) UNROLLED(9) UNROLLED(10) UNROLLED(11) UNROLLED(12)
    case 0:
        for (int i = 0; i < size; i++)
            if (((uint32_t)block[i] + (1u << (depth - 1))) >> depth) return 0;
        return 1;
    default: return predict(block, size, weights, order, shift, depth);
    }
}

INLINE int read_subframe(Bits *bits, int32_t *block, int size, int depth) {
    int type = take(bits, 7);
    int64_t wasted = 0;
    if (take(bits, 1) && ((wasted = take_unary(bits) + 1) < 1 || wasted >= depth)) return 0;
    depth -= wasted;
    if (type == 0) {
        for (int32_t value = take_signed(bits, depth), i = 0; i < size; i++) block[i] = value;
    } else if (type == 1) {
        for (int i = 0; i < size; i++) block[i] = take_signed(bits, depth);
    } else if (!((type >= 8 && type <= 12) || (type >= 32 && type < 64)) ||
               !read_predicted(bits, block, size, depth, type)) {
        return 0;
    }
    for (int i = 0; wasted && i < size; i++) block[i] *= 1 << wasted;
    return 1;
}

static int crc8(const uint8_t *data, size_t count) {
    uint8_t crc = 0;
    while (count--) {
        crc ^= *data++;
        for (int i = 0; i < 8; i++) crc = crc << 1 ^ (crc & 0x80 ? 0x07 : 0);
    }
    return crc;
}

static int crc16(const uint8_t *data, size_t count) {
    uint16_t crc = 0;
    for (; count >= 8; count -= 8, data += 8) {
        uint16_t next = 0;
        for (int i = 2; i < 8; i++) next ^= crc16_tables[7 - i][data[i]];
        crc = next ^ crc16_tables[7][data[0] ^ crc >> 8] ^ crc16_tables[6][data[1] ^ (crc & 255)];
    }
    while (count--) crc = crc << 8 ^ crc16_tables[0][*data++ ^ crc >> 8];
    return crc;
}

/* Gives the block's size, or 0. Only streams of one block size are taken, as encoders write them. */
static uint32_t read_header(Bits *bits, const Stream *stream, size_t number, int *layout) {
    static const uint32_t rates[] = {0, 88200, 176400, 192000, 8000, 16000, 22050, 24000, 32000, 44100, 48000, 96000};
    static const uint8_t depths[] = {0, 8, 12, 0, 16, 20, 24, 32};
    size_t start = bits->at >> 3;
    if (take(bits, 16) != 0xFFF8) return 0;
    uint32_t size = take(bits, 4), rate_code = take(bits, 4);
    *layout = take(bits, 4);
    uint32_t depth_code = take(bits, 3), reserved = take(bits, 1), stated = take(bits, 8);
    int ones = __builtin_clz(~(stated << 24));
    if (reserved || !size || rate_code == 15 || ones == 1 || ones > 6) return 0;
    for (stated &= 0x7F >> ones; ones-- > 1; stated = stated << 6 | take(bits, 6))
        if (take(bits, 2) != 2) return 0;
    size = size == 1 ? 192 : size < 6 ? 144u << size : size < 8 ? take(bits, 8 * (size - 5)) + 1 : 1u << size;
    uint32_t rate = rate_code < 12    ? rates[rate_code]
                    : rate_code == 12 ? take(bits, 8) * 1000
                                      : take(bits, 16) * (rate_code == 14 ? 10 : 1);
    bits->at += 8;
    int is_sound = bits->at >> 3 <= bits->size && !crc8(bits->data + start, (bits->at >> 3) - start) &&
                   stated == number && (!rate_code || rate == stream->rate) &&
                   (!depth_code || depths[depth_code] == stream->depth) && *layout <= MID_SIDE &&
                   (*layout < LEFT_SIDE ? *layout + 1u : 2u) == stream->channels;
    return is_sound ? size : 0;
}

INLINE void part_channels(int32_t *restrict first, int32_t *restrict second, int size, int layout) {
    for (int i = 0; layout == LEFT_SIDE && i < size; i++) second[i] = first[i] - second[i];
    for (int i = 0; layout == SIDE_RIGHT && i < size; i++) first[i] += second[i];
    for (int i = 0; layout == MID_SIDE && i < size; i++) {
        int32_t side = second[i], sum = first[i] * 2 + (side & 1);
        first[i] = (sum + side) >> 1, second[i] = (sum - side) >> 1;
    }
}

INLINE int read_frames(Bits bits, const Stream *stream) {
    const uint32_t half = 1u << (stream->depth - 1), most = stream->most_block;
    const float scale = 1.0f / half;
    for (size_t done = 0, number = 0; done < stream->length; done += most, number++) {
        size_t start = bits.at >> 3, left = stream->length - done;
        int layout, size = left < most ? left : most;
        if (read_header(&bits, stream, number, &layout) != (uint32_t)size) return 0;
        for (uint32_t channel = 0; channel < stream->channels; channel++) {
            int is_side = layout >= LEFT_SIDE && channel == (layout != SIDE_RIGHT);
            if (!read_subframe(&bits, stream->blocks + channel * most, size, stream->depth + is_side)) return 0;
        }
        if (take(&bits, -bits.at & 7)) return 0;
        size_t end = (bits.at += 16) >> 3;
        if (end > bits.size || crc16(bits.data + start, end - start)) return 0;
        part_channels(stream->blocks, stream->blocks + most, size, layout);
        uint32_t seen = 0;
        for (uint32_t channel = 0; channel < stream->channels; channel++) {
            const int32_t *restrict block = stream->blocks + channel * most;
            float *restrict out = stream->target + channel * stream->length + done;
            for (int i = 0; i < size; i++) seen |= block[i] + half, out[i] = block[i] * scale;
        }
        if (seen >> stream->depth) return 0;
    }
    return bits.at == bits.size * 8;
}

#ifdef __x86_64__
__attribute__((target("avx2,bmi2,lzcnt"))) static int read_with_avx2(Bits bits, const Stream *stream) {
    return read_frames(bits, stream);
}
#endif

static int read_on_this_processor(Bits bits, const Stream *stream) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) return read_with_avx2(bits, stream);
#endif
    return read_frames(bits, stream);
}

static int read_file(Bits bits, float *target, size_t channels, size_t length) {
    if (bits.size < INFO_END || memcmp(bits.data, "fLaC", 4) || bits.data[4] & 0x7F) return 0;
    Stream stream = {.length = length, .target = target};
    bits.at = 10 * 8, stream.most_block = take(&bits, 16);
    bits.at = 18 * 8, stream.rate = take(&bits, 20);
    stream.channels = take(&bits, 3) + 1, stream.depth = take(&bits, 5) + 1;
    uint64_t stated = (uint64_t)take(&bits, 4) << 32;
    stated |= take(&bits, 32);
    if (stream.channels != channels || stated != length || stream.most_block < 16 || stream.depth < 8 ||
        stream.depth > MOST_DEPTH)
        return 0;
    bits.at = 4 * 8;
    for (int is_last = 0; !is_last;) {
        if (bits.at >= bits.size * 8) return 0;
        is_last = take(&bits, 8) >> 7;
        size_t bytes = take(&bits, 24);
        bits.at += 8 * bytes;
    }
    if (!(stream.blocks = malloc(sizeof(int32_t) * stream.most_block * channels))) return 0;
    int is_done = read_on_this_processor(bits, &stream);
    free(stream.blocks);
    return is_done;
}

static PyObject *decode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *file, *given;
    Py_buffer target;
    if (!PyArg_ParseTuple(arguments, "SO", &file, &given) ||
        PyObject_GetBuffer(given, &target, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE))
        return NULL;
    Bits bits = {(const uint8_t *)PyBytes_AsString(file), PyBytes_Size(file), 0};
    int is_done = target.ndim == 2 && target.itemsize == sizeof(float) &&
                  read_file(bits, target.buf, target.shape[0], target.shape[1]);
    PyBuffer_Release(&target);
    return PyBool_FromLong(is_done);
}

static PyMethodDef methods[] = {{"decode", decode, METH_VARARGS, NULL}, {0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_flac", .m_methods = methods};

PyMODINIT_FUNC PyInit__flac(void) {
    for (int byte = 0; byte < 256; byte++) {
        uint16_t crc = byte << 8;
        for (int table = 0; table < 8; table++) {
            for (int i = 0; i < 8; i++) crc = crc << 1 ^ (crc & 0x8000 ? 0x8005 : 0);
            crc16_tables[table][byte] = crc;
        }
    }
    return PyModule_Create(&module);
}
