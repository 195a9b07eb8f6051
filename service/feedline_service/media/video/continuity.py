"""Notices breaks in H.264 and HEVC streams, which decoders pass over in silence."""

_IDR = 5
_SLICE_HEADER_BYTES = 12
_PLAIN_PROFILES = {66, 77, 88}  # Their parameter sets say nothing of chroma or scaling.


class Continuity:
    def __init__(self, *, is_h264: bool) -> None:
        self.is_broken = False
        self._is_h264, self._sequence = is_h264, b""
        self._counter_bits, self._expected = 0, -1

    def note_sequence(self, unit: memoryview) -> None:
        """After another sequence's parameters, a decoder may still hold to the colours of this."""
        sequence = bytes(unit).rstrip(b"\0")
        if not self._sequence and self._is_h264:
            self._counter_bits = _counter_bits(_Bits(sequence[1:]))
        self._sequence = self._sequence or sequence
        self.is_broken |= sequence != self._sequence

    def note_picture(self, unit: memoryview, kind: int) -> None:
        """H.264 counts the pictures that others refer to. HEVC's decoder misses them by itself."""
        if not self._counter_bits:
            return
        bits = _Bits(bytes(unit[1:_SLICE_HEADER_BYTES]))
        for _ in ("first block", "slice type", "parameter set"):
            bits.number()
        counter = bits.take(self._counter_bits)
        self.is_broken |= kind != _IDR and self._expected not in (counter, -1)
        self._expected = (counter + (unit[0] >= 32)) % (1 << self._counter_bits)


class _Bits:
    """Past their end, they are zeros."""

    def __init__(self, escaped: bytes) -> None:
        plain = escaped.replace(b"\0\0\3", b"\0\0")
        self._value, self._left = int.from_bytes(plain), 8 * len(plain)

    def take(self, count: int) -> int:
        self._left -= (count := min(count, self._left))
        taken, self._value = divmod(self._value, 1 << self._left)
        return taken

    def number(self) -> int:
        """In the Exp-Golomb code."""
        return max(self.take(2 * (self._left - self._value.bit_length()) + 1) - 1, 0)


def _counter_bits(bits: _Bits) -> int:
    """The width of frame_num, from a sequence parameter set."""
    profile, _, _ = bits.take(8), bits.take(16), bits.number()
    if profile not in _PLAIN_PROFILES:
        is_444 = bits.number() == 3
        if is_444 and bits.take(1):  # Its slices name their planes, and FFmpeg takes none such.
            return 0
        bits.number(), bits.number(), bits.take(1)  # The depths, and whether it may be lossless.
        for place in range((12 if is_444 else 8) * bits.take(1)):
            _pass_scaling_list(bits, (16 if place < 6 else 64) * bits.take(1))
    return min(bits.number() + 4, 16)


def _pass_scaling_list(bits: _Bits, length: int) -> None:
    scale = 8
    for _ in range(length):
        code = bits.number()
        if not (scale := (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256):
            return
