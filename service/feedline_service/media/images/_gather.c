/* Pads, crops, flips and transposes a stack of small uint8 images in one pass. */
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include <stdint.h>

enum { SOURCE, ROWS, COLUMNS, FILL, TARGET, BUFFERS };

static int is_within(const Py_buffer *map, Py_ssize_t size) {
    const int32_t *places = map->buf;
    int sound = 1;
    for (Py_ssize_t i = 0; i < map->len / 4; i++) sound &= places[i] < size;
    return sound;
}

static int fits(const Py_buffer view[BUFFERS]) {
    static const int axes[] = {4, 2, 2, 1, 4}, widths[] = {1, 4, 4, 1, 1};
    for (int i = 0; i < BUFFERS; i++)
        if (view[i].ndim != axes[i] || view[i].itemsize != widths[i]) return 0;
    const Py_ssize_t *old = view[SOURCE].shape, *new = view[TARGET].shape;
    return old[0] == new[0] && old[3] == new[3] && view[FILL].len == new[3] &&
           view[ROWS].shape[0] == new[0] && view[ROWS].shape[1] == new[1] &&
           view[COLUMNS].shape[0] == new[0] && view[COLUMNS].shape[1] == new[2] &&
           is_within(&view[ROWS], old[1]) && is_within(&view[COLUMNS], old[2]);
}

/* Strides come by value: a store through a byte pointer could otherwise change them. */
static inline void copy_row(const uint8_t *row, Py_ssize_t pixel, Py_ssize_t channel,
                            const int32_t *columns, Py_ssize_t width, Py_ssize_t channels,
                            const uint8_t *fill, uint8_t *out, Py_ssize_t out_pixel,
                            Py_ssize_t out_channel) {
    for (Py_ssize_t x = 0; x < width; x++, out += out_pixel)
        if (row && columns[x] >= 0) {
            const uint8_t *from = row + columns[x] * pixel;
            for (Py_ssize_t c = 0; c < channels; c++) out[c * out_channel] = from[c * channel];
        } else {
            for (Py_ssize_t c = 0; c < channels; c++) out[c * out_channel] = fill[c];
        }
}

static void copy_all(const Py_buffer view[BUFFERS]) {
    const Py_ssize_t *size = view[TARGET].shape, *from = view[SOURCE].strides;
    const Py_ssize_t *to = view[TARGET].strides;
    const int32_t *rows = view[ROWS].buf, *columns = view[COLUMNS].buf;
    for (Py_ssize_t n = 0; n < size[0]; n++, columns += size[2])
        for (Py_ssize_t y = 0; y < size[1]; y++, rows++) {
            const uint8_t *image = (const uint8_t *)view[SOURCE].buf + n * from[0];
            const uint8_t *row = *rows < 0 ? NULL : image + *rows * from[1];
            uint8_t *out = (uint8_t *)view[TARGET].buf + n * to[0] + y * to[1];
#define COPY(channels) \
    copy_row(row, from[2], from[3], columns, size[2], channels, view[FILL].buf, out, to[2], to[3])
            if (size[3] == 3) COPY(3);
            else COPY(size[3]);
        }
}

static PyObject *gather(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static const int flags[] = {PyBUF_STRIDES, PyBUF_C_CONTIGUOUS, PyBUF_C_CONTIGUOUS,
                                PyBUF_C_CONTIGUOUS, PyBUF_STRIDES | PyBUF_WRITABLE};
    PyObject *given[BUFFERS];
    Py_buffer view[BUFFERS];
    int held = 0;
    if (!PyArg_ParseTuple(arguments, "OOOOO", given, given + 1, given + 2, given + 3, given + 4))
        return NULL;
    while (held < BUFFERS && !PyObject_GetBuffer(given[held], &view[held], flags[held])) held++;
    if (held == BUFFERS && fits(view)) copy_all(view);
    else if (held == BUFFERS) PyErr_SetString(PyExc_ValueError, "the arrays do not fit together");
    while (held--) PyBuffer_Release(&view[held]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {{"gather", gather, METH_VARARGS, NULL}, {0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_gather", .m_methods = methods};

PyMODINIT_FUNC PyInit__gather(void) { return PyModule_Create(&module); }
