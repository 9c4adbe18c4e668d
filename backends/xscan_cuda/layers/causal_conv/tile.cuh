// A thread's CHANNELS neighbouring channels of some tokens, in registers.
//
// Moving it in vectors along whichever axis is contiguous transposes it for nothing.
#pragma once
#include "layers/causal_conv/layer.cuh"

constexpr int CHANNELS = Policy::CHANNELS;

// The axis along which an array is made of aligned vectors.
enum Axis { NO_AXIS, TIME_AXIS, CHANNEL_AXIS };

typedef Vector<Real, CHANNELS> Channels;

// Neighbouring elements. Halves stay two to a register until they are used.
template <class T, int COUNT> struct Packed {
  static constexpr int PER_WORD = sizeof(T) == 2 && COUNT > 1 ? 2 : 1;
  Vector<If<PER_WORD == 2, u32, T>, COUNT / PER_WORD> words;

  DEVICE Real operator[](int i) const {
    const auto word = words.item[i / PER_WORD];
    if constexpr (PER_WORD == 1) return cast<Real>(word);
    else if constexpr (SAME<T, float16>) return from_float16(word >> i % 2 * 16);
    else return __uint_as_float(i % 2 ? word & 0xffff0000u : word << 16);
  }
};

template <class T, int AXIS, int TOKENS> struct Tile {
  static constexpr int DOWN = AXIS == TIME_AXIS ? TOKENS : 1;
  static constexpr int ACROSS = AXIS == CHANNEL_AXIS ? CHANNELS : 1;
  typedef Packed<T, DOWN * ACROSS> Part;
  Part parts[TOKENS / DOWN][CHANNELS / ACROSS];

  DEVICE void fetch(const Array<T>& array, const T* channel, i64 first) {
    const i64 down = AXIS == TIME_AXIS ? 1 : array.stride[1];
#pragma unroll
    for (int t = 0; t < TOKENS; t += DOWN)
#pragma unroll
      for (int c = 0; c < CHANNELS; c += ACROSS)
        parts[t / DOWN][c / ACROSS] = *reinterpret_cast<const Part*>(
            channel + first * down + t * down + c * array.stride[2]);
  }

  DEVICE Channels operator[](int t) const {
    Channels token;
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c)
      token.item[c] = parts[t / DOWN][c / ACROSS][t % DOWN + c % ACROSS];
    return token;
  }
};

template <class T> DEVICE void store(T* target, Channels values) {
  Packed<T, CHANNELS> made;
#pragma unroll
  for (int i = 0; i < CHANNELS / made.PER_WORD; ++i) {
    if constexpr (made.PER_WORD == 1) {
      made.words.item[i] = cast<T>(values.item[i]);
    } else {
      const Real first = values.item[2 * i], second = values.item[2 * i + 1];
#if __CUDA_ARCH__ >= 800
      made.words.item[i] = pack<T>(first, second);
#else
      made.words.item[i] = cast<T>(first).bits | u32(cast<T>(second).bits) << 16;
#endif
    }
  }
  *reinterpret_cast<Packed<T, CHANNELS>*>(target) = made;
}
