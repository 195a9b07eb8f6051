#include "_jpeg_entropy.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if !defined(LIBJPEG_TURBO_VERSION) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "needs libjpeg-turbo on a little-endian machine"
#endif

/* The head of libjpeg's entropy module. It is not in the public header, but has been the same
 * since version 6b, and the Python side checks a decode before it trusts this. */
struct jpeg_entropy_decoder {
    void (*start_pass)(j_decompress_ptr codec);
    boolean (*decode_mcu)(j_decompress_ptr codec, JBLOCKROW *blocks);
};

enum {
    WINDOW = 10, /* Bits looked up at once. */
    LONGEST_CODE = 16,
    /* An MCU that runs past the data is caught after it, so there must be room for a whole one. */
    SLACK = D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 16,
};

/* A code and the value after it. `advance` counts coefficients, and is 64 for an end of block. */
typedef struct {
    uint8_t bits, advance, code_bits, value_bits;
} Symbol;

/* All the symbols whose codes lie in one window. `lead` is their advance before the last one. */
typedef struct {
    uint8_t bits, advance, lead, unused;
} Stride;

typedef struct {
    Symbol symbols[1 << WINDOW]; /* `bits` is 0 where the code is longer than the window. */
    Stride strides[1 << WINDOW];
    uint32_t end_of_length[LONGEST_CODE + 1]; /* One past the last code of each length. */
    int index_offset[LONGEST_CODE + 1];
    const JHUFF_TBL *source;
    int is_dc;
} Table;

typedef struct {
    uint64_t held; /* The next bit is the top one. */
    uint64_t window; /* Its top bits, taken before a refill so that the next look-up need not wait. */
    unsigned count;
    const uint8_t *next;
} Bits;

typedef struct {
    Bits bits;
    uint8_t *segment, *segment_end; /* The data up to the next marker, less stuffing. */
    const uint8_t *file, *file_end;
    const Table *dc[MAX_COMPS_IN_SCAN], *ac[MAX_COMPS_IN_SCAN];
    unsigned last_dc[MAX_COMPS_IN_SCAN];
    JDIMENSION column, first, end;
    unsigned until_restart, restarts;
} Scan;

/* A run past the end of a block lands on the last coefficient, as it does in libjpeg. */
__extension__ static const uint8_t NATURAL_ORDER[2 * DCTSIZE2] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62,
    [DCTSIZE2 - 1 ... 2 * DCTSIZE2 - 1] = 63};

static void give_up(j_decompress_ptr codec) { codec->err->error_exit((j_common_ptr)codec); }

static void *allocate(j_decompress_ptr codec, size_t size) {
    return codec->mem->alloc_large((j_common_ptr)codec, JPOOL_IMAGE, size);
}

static Symbol symbol_for(const Table *table, int index, int code_bits) {
    const int meaning = table->source->huffval[index], run = meaning >> 4, size = meaning & 15;
    const int advance = table->is_dc ? 1 : size || run == 15 ? run + 1 : DCTSIZE2;
    return (Symbol){code_bits + size, advance, code_bits, size};
}

static void fill_strides(Table *table) {
    for (unsigned window = 0; window < 1 << WINDOW; window++) {
        Stride stride = {0, 0, DCTSIZE2, 0}; /* A lead of 64 is never taken. */
        while (stride.bits < WINDOW && stride.advance < DCTSIZE2) {
            const Symbol next = table->symbols[(window << stride.bits) & ((1 << WINDOW) - 1)];
            if (!next.bits || stride.bits + next.code_bits > WINDOW) break;
            stride = (Stride){stride.bits + next.bits, stride.advance + next.advance,
                              stride.advance, 0};
        }
        table->strides[window] = stride;
    }
}

/* jpeg_start_decompress has checked that the table exists, and is a prefix code of at most 256. */
static const Table *make_table(j_decompress_ptr codec, const JHUFF_TBL *source, int is_dc) {
    Table *table = allocate(codec, sizeof *table);
    memset(table->symbols, 0, sizeof table->symbols);
    table->source = source;
    table->is_dc = is_dc;
    uint32_t code = 0;
    for (int length = 1, index = 0; length <= LONGEST_CODE; length++, code <<= 1) {
        if (code + source->bits[length] > 1u << length || index + source->bits[length] > 256)
            give_up(codec);
        table->index_offset[length] = index - (int)code;
        for (int left = source->bits[length]; left; left--, code++, index++) {
            if (length > WINDOW) continue;
            const Symbol symbol = symbol_for(table, index, length);
            for (uint32_t at = code << (WINDOW - length); at < (code + 1) << (WINDOW - length); at++)
                table->symbols[at] = symbol;
        }
        table->end_of_length[length] = code;
    }
    if (!is_dc) fill_strides(table);
    return table;
}

/* Leaves at least 56 bits in hand. */
static inline void refill(Bits *bits) {
    uint64_t word;
    memcpy(&word, bits->next, sizeof word);
    bits->held |= __builtin_bswap64(word) >> bits->count;
    bits->next += (63 - bits->count) >> 3;
    bits->count |= 56;
}

static inline void drop(Bits *bits, unsigned count) {
    bits->held <<= count;
    bits->count -= count;
    bits->window = bits->held >> (64 - WINDOW);
    refill(bits);
}

static __attribute__((noinline)) Symbol long_symbol(j_decompress_ptr codec, const Table *table,
                                                    uint64_t held) {
    for (int length = WINDOW + 1; length <= LONGEST_CODE; length++) {
        const uint32_t code = (uint32_t)(held >> (64 - length));
        if (code < table->end_of_length[length])
            return symbol_for(table, (int)code + table->index_offset[length], length);
    }
    give_up(codec);
    __builtin_unreachable();
}

/* Takes one symbol, which is at most 31 bits, and gives its value. */
static inline Symbol take(j_decompress_ptr codec, const Table *table, Bits *bits, int *value) {
    Symbol symbol = table->symbols[bits->window];
    if (__builtin_expect(!symbol.bits, 0)) symbol = long_symbol(codec, table, bits->held);
    const uint64_t after_code = bits->held << symbol.code_bits;
    const int magnitude = (int)(after_code >> 1 >> (63 - symbol.value_bits));
    const int if_negative = (int)(after_code >> 63) - 1; /* A leading 0 means a negative value. */
    *value = magnitude - (((1 << symbol.value_bits) - 1) & if_negative);
    drop(bits, symbol.bits);
    return symbol;
}

static inline void decode_ac(j_decompress_ptr codec, const Table *table, Bits *bits, JCOEF *block) {
    for (size_t done = 1; done < DCTSIZE2;) {
        int value;
        done += take(codec, table, bits, &value).advance;
        /* A symbol with no value writes a zero where there is one already. */
        block[NATURAL_ORDER[done - 1]] = (JCOEF)value;
    }
}

static inline void skip_ac(j_decompress_ptr codec, const Table *table, Bits *bits) {
    for (unsigned done = 1; done < DCTSIZE2;) {
        const Stride stride = table->strides[bits->window];
        if (__builtin_expect(done + stride.lead < DCTSIZE2, 1)) {
            done += stride.advance;
            drop(bits, stride.bits);
        } else { /* The block may end within the stride. */
            int value;
            done += take(codec, table, bits, &value).advance;
        }
    }
}

static void start_segment(j_decompress_ptr codec, Scan *scan) {
    uint8_t *out = scan->segment;
    for (;;) {
        const uint8_t *escape = memchr(scan->file, 0xFF, (size_t)(scan->file_end - scan->file));
        if (!escape || escape + 1 == scan->file_end) give_up(codec);
        memcpy(out, scan->file, (size_t)(escape - scan->file));
        out += escape - scan->file;
        scan->file = escape + 2;
        if (escape[1]) break; /* A marker. Otherwise a stuffed 0xFF. */
        *out++ = 0xFF;
    }
    memset(out, 0, SLACK);
    scan->segment_end = out;
    scan->bits = (Bits){.next = scan->segment};
    refill(&scan->bits);
    drop(&scan->bits, 0);
    memset(scan->last_dc, 0, sizeof scan->last_dc);
    scan->until_restart = codec->restart_interval;
}

static ptrdiff_t bits_left(const Scan *scan) {
    return 8 * (scan->segment_end - scan->bits.next) + (ptrdiff_t)scan->bits.count;
}

#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
__attribute__((target_clones("arch=x86-64-v3", "default"))) /* For its one-cycle shifts. */
#endif
static boolean decode_mcu(j_decompress_ptr codec, JBLOCKROW *blocks) {
    Scan *scan = codec->client_data;
    if (codec->restart_interval) {
        if (!scan->until_restart) {
            if (bits_left(scan) >= 8 || scan->file[-1] != JPEG_RST0 + scan->restarts++ % 8)
                give_up(codec);
            start_segment(codec, scan);
        }
        scan->until_restart--;
    }
    const int wanted = blocks && scan->first <= scan->column && scan->column < scan->end;
    if (++scan->column == codec->MCUs_per_row) scan->column = 0;

    Bits bits = scan->bits;
    for (int block = 0; block < codec->blocks_in_MCU; block++) {
        const int component = codec->MCU_membership[block];
        int difference;
        take(codec, scan->dc[component], &bits, &difference);
        scan->last_dc[component] += (unsigned)difference;
        if (wanted) {
            (*blocks[block])[0] = (JCOEF)scan->last_dc[component];
            decode_ac(codec, scan->ac[component], &bits, *blocks[block]);
        } else {
            skip_ac(codec, scan->ac[component], &bits);
        }
    }
    scan->bits = bits;
    if (bits_left(scan) < 0) give_up(codec);
    return TRUE;
}

void take_over_entropy_decoding(j_decompress_ptr codec, JDIMENSION first, JDIMENSION end) {
    Scan *scan = allocate(codec, sizeof *scan);
    *scan = (Scan){.first = first, .end = end, .file = codec->src->next_input_byte};
    scan->file_end = scan->file + codec->src->bytes_in_buffer;
    scan->segment = allocate(codec, codec->src->bytes_in_buffer + SLACK);

    const Table *dc[NUM_HUFF_TBLS] = {0}, *ac[NUM_HUFF_TBLS] = {0};
    for (int component = 0; component < codec->comps_in_scan; component++) {
        const int d = codec->cur_comp_info[component]->dc_tbl_no;
        const int a = codec->cur_comp_info[component]->ac_tbl_no;
        if (!dc[d]) dc[d] = make_table(codec, codec->dc_huff_tbl_ptrs[d], 1);
        if (!ac[a]) ac[a] = make_table(codec, codec->ac_huff_tbl_ptrs[a], 0);
        scan->dc[component] = dc[d];
        scan->ac[component] = ac[a];
    }
    start_segment(codec, scan);
    codec->client_data = scan;
    codec->entropy->decode_mcu = decode_mcu;
}
