/* What the resizing filters share. Each fills `target`, and returns 0 if it cannot. */
#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2")))

enum { LANE = 32, PIXELS_AT_ONCE = 8 };

/* One axis of the job: `count` new pixels from `first`, out of `have` old ones from `offset`. */
typedef struct {
    int old_size, new_size, first, count, offset, have;
} Axis;

int resize_antialiased(const uint8_t *source, ptrdiff_t stride, const Axis *ys, const Axis *xs,
                       int cubic, uint8_t *target);
int resize_linear(const uint8_t *source, ptrdiff_t stride, const Axis *ys, const Axis *xs,
                  uint8_t *target);

static inline int32_t pair_at(const int16_t *weights) {
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return pair;
}

/* While a row is worked on, a register holds pixels i and i + 4, each as R, G, B and a spare. */
AVX2 static inline __m256i weights_for(const int16_t *left, const int16_t *right) {
    return _mm256_set_m128i(_mm_set1_epi32(pair_at(right)), _mm_set1_epi32(pair_at(left)));
}

/* Each channel of a pixel beside that of the next, as words: for the first two of four, or the last. */
#define TWICE(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)
#define NEAR_PAIR TWICE(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1)
#define FAR_PAIR TWICE(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1)

/* Writes eight pixels less their spares, and four bytes beyond them. */
AVX2 static inline void store_pixels(uint8_t *out, __m256i pixels) {
    const __m256i close_up = TWICE(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
    _mm256_storeu2_m128i((void *)(out + 12), (void *)out, _mm256_shuffle_epi8(pixels, close_up));
}

/* Rows are written with an overrun, so those near the target's end go through a spare one. */
static inline int has_room_after(const Axis *ys, const Axis *xs, int y) {
    return (size_t)(ys->count - 1 - y) * xs->count * 3 >= LANE;
}
#endif
