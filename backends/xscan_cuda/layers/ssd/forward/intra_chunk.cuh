// Turns B and C into each unit's mixing matrix,
//
//   mixing[t][s] = (C[t] . B[s]) * step[s] * (the decay after s, up to t)   if s <= t, else 0.
//
// The products C[t] . B[s] are the same for every head of a group, so they are made once.
//
// The decay between tokens of different slices is a product: to the end of the first slice, over
// the slices between, and on to t. Each factor is a real decay, so none overflows on its own. Only
// within a slice does each entry need an exponential, of a difference of running sums.
#pragma once
#include "layers/ssd/forward/decays.cuh"

// Writes the rows of one mixing matrix that belong to warp OWN, up to the diagonal.
template <int OWN> DEVICE void mix(Buffer& matrix, const Accumulator& products, Decays& decays) {
  Operand mixing;
  float reach[2];  // for each of this thread's rows, the decay since the end of slice `k`
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int t = pair_row(i, OWN), s = pair_column(OWN, i);
    Pair gap = both(decays.cumsum[t]) - pair_at(decays.cumsum, s);
    if constexpr (PARTS > 1)
      gap = gap + (both(decays.cumsum_rest[t]) - pair_at(decays.cumsum_rest, s));
    Pair pair = products.get(OWN, i) * fast_exp2(gap);
    if constexpr (!STEP_IN_X) pair = pair * pair_at(decays.step, s);
    if (i == 0 || i == 3) pair = {s <= t ? pair.first : 0, s < t ? pair.second : 0};
    mixing.set(OWN, i, i == 2 ? Pair{} : pair);
    if (i < 2) reach[i] = fast_exp2(decays.cumsum[t]);
  }
#pragma unroll
  for (int k = OWN - 1; k >= 0; --k) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Pair decay = reach[i % 2] * pair_at(decays.to_slice_end, pair_column(k, i));
      mixing.set(k, i, products.get(k, i) * decay);
    }
    for (float& row : reach) row *= decays.over_slice[k];
  }
#pragma unroll
  for (int k = 0; k <= OWN; ++k) matrix.tile().store(k, mixing);
}

struct IntraChunk {
  const int warp = uniform(warp_rank());

#if !SUMMARY
  // What lies above the diagonal is written once, here.
  static DEVICE void clear_mixing() {
    for (Stages pipeline; pipeline.phase == 0; pipeline.advance())
      for (Buffer& matrix : pipeline.stage().mixing)
#pragma unroll
        for (int k = 1; k < SLICES; ++k) matrix.tile().store(k, {});
  }

  // Each warp has its own number of slices, and its own unrolled code.
  template <int OWN = 0>
  DEVICE void mix_units(Stage& stage, const Accumulator& products, int units) const {
    if (warp == OWN || OWN == SLICES - 1) {
#pragma unroll 1
      for (int number = 0; number < units; ++number)
        mix<OWN>(stage.mixing[number], products, stage.decays[number]);
    } else if constexpr (OWN < SLICES - 1) {
      mix_units<OWN + 1>(stage, products, units);
    }
  }

  DEVICE void mix_chunk(Stage& stage, int units) const {
    Accumulator products;
    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(products, stage.C[panel].tile<Layouts::C::BY_TIME>(),
               stage.B[panel].tile<Layouts::B::BY_TIME>(), panel > 0);
    commit_products();
    if constexpr (!PRODUCER_MAKES_DECAYS) sync_threads(INTRA_CHUNK_BARRIER, WARPGROUP);
    await_products(products);
    mix_units(stage, products, units);
    publish_tiles();
  }
#endif

  DEVICE void run(const Shares& shares) const {
    Stages pipeline;
#if !SUMMARY
    clear_mixing();
#endif
    shares.each([&](const Work& work) {
      DecayMaker decays{work};
      work.each_chunk([&](Chunk chunk) {
        if constexpr (!PRODUCER_MAKES_DECAYS && !STAGED_ENTRIES) decays.make(pipeline, chunk);
        Stage& stage = pipeline.stage();
        stage.loaded.await(pipeline.phase);
#if !MAPPED
        publish_tiles();
        if constexpr (STAGED_ENTRIES) decays.make(stage, chunk);
#endif
#if !SUMMARY
        mix_chunk(stage, work.units);
#endif
        stage.full.arrive();
        pipeline.advance();
      });
    });
  }
};
