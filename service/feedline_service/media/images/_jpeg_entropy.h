/* Huffman decoding of a baseline JPEG scan, in place of libjpeg's own.
 *
 * This is most of a JPEG's cost, and every block before a crop's last must be got through. Blocks
 * that the crop needs are decoded without branching on their values; the others are stepped over
 * several symbols at a time. libjpeg still does all the arithmetic, so no pixel can differ. */

#ifndef FEEDLINE_JPEG_ENTROPY_H
#define FEEDLINE_JPEG_ENTROPY_H

#include <stdio.h>

#include <jpeglib.h>

/* Call after jpeg_start_decompress. Only MCU columns from `first` to before `end` get their
 * coefficients. Anything irregular in the scan goes to the codec's error_exit. */
void take_over_entropy_decoding(j_decompress_ptr codec, JDIMENSION first, JDIMENSION end);

#endif
