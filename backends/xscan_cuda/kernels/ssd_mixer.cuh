// The mixer: turns dt into decays, and B and C into each unit's mixing matrix,
//
//   mixing[t][s] = (C[t] . B[s]) * step[s] * exp2(level[t] - level[s])   if s <= t, else 0.
//
// The products C[t] . B[s] are the same for every head of a group, so they are made once.

// A decay this strong leaves nothing of a float. Stronger ones, -inf too, are raised to it, so that
// they cannot swallow the small ones that follow them in the running sum.
constexpr float LOWEST_LOG2_DECAY = -1024;

// A lane's two tokens of a chunk, as loaded. They are fetched one chunk before they are used.
struct RawTokens {
  Types::dt dt[2];
  Types::log_decay log_decay[2];
};

// A lane's two entries of each array of `Decays`.
struct LaneDecays {
  Pair level, level_rest, step, from_start, to_end;

  DEVICE void store(Decays& decays) const {
    const int t = 2 * lane_id();
    pair_at(decays.level, t) = level;
    pair_at(decays.level_rest, t) = level_rest;
    pair_at(decays.step, t) = step;
    pair_at(decays.from_start, t) = from_start;
    pair_at(decays.to_end, t) = to_end;
  }
};

DEVICE Pair fast_exp2(Pair x) { return {fast_exp2(x.first), fast_exp2(x.second)}; }

struct Mixer {
  const Work& work;

  DEVICE RawTokens fetch(int start, int head) const {
    const Layer& layer = work.layer;
    RawTokens raw;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int t = lesser(start + 2 * lane_id() + i, work.end - 1);
      raw.dt[i] = *layer.dt.at(work.batch, t, head);
      if constexpr (GIVEN<Types::log_decay>)
        raw.log_decay[i] = *layer.log_decay.at(work.batch, t, head);
    }
    return raw;
  }

  // The running sum is in float64, so a difference of two levels is as good as a sum of its own.
  DEVICE LaneDecays decays_of(RawTokens raw, Head head, int count) const {
    float step[2], own[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      Token token = work.layer.token(head, cast<float>(raw.dt[i]), cast<float>(raw.log_decay[i]));
      if (2 * lane_id() + i >= count) token = {};
      step[i] = token.step;
      own[i] = greater(token.log_decay * LOG2_E, LOWEST_LOG2_DECAY);
    }
    double second = double(own[0]) + double(own[1]);
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
      const double earlier = __shfl_up_sync(ALL_LANES, second, distance);
      if (lane_id() >= distance) second += earlier;
    }
    const double first = second - own[1], last = __shfl_sync(ALL_LANES, second, WARP - 1);
    const Pair level{float(first), float(second)}, steps{step[0], step[1]};
    return {level, {float(first - level.first), float(second - level.second)}, steps,
            fast_exp2(level), steps * fast_exp2(Pair{float(last - first), float(last - second)})};
  }

#if !SUMMARY
  // Writes columns 16 * k onwards of this warp's rows of each mixing matrix.
  template <bool DIAGONAL> static DEVICE void mix(Stage& stage, const Sums& products, int k) {
    Factor<Half, PARTS> mixing[UNITS];
#pragma unroll
    for (int number = 0; number < UNITS; ++number) {
      Decays& decays = stage.decays[number];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int t = pair_row(i), s = pair_column(k, i);
        const Pair gap = (both(decays.level[t]) - pair_at(decays.level, s)) +
                         (both(decays.level_rest[t]) - pair_at(decays.level_rest, s));
        Pair pair = products.get(k, i) * fast_exp2(gap);
        if constexpr (!STEP_IN_X) pair = pair * pair_at(decays.step, s);
        if (DIAGONAL) pair = {s <= t ? pair.first : 0, s < t ? pair.second : 0};
        mixing[number].set(k, i, DIAGONAL && i == 2 ? Pair{} : pair);
      }
    }
#pragma unroll
    for (int number = 0; number < UNITS; ++number)
      stage.mixing[number].tile().store(k, mixing[number]);
  }

  // The blocks above the diagonal are written once, here.
  static DEVICE void clear_mixing() {
    for (Ring ring; ring.lap == 0; ring.advance())
      for (Matrix& matrix : ring.stage().mixing)
#pragma unroll
        for (int k = 1; k < SLICES; ++k) matrix.tile().store(k, {});
  }
#endif

  // Warp `number` makes the decays of that unit. The first warps have the least mixing to do.
  DEVICE void run() const {
    const int warp = uniform(team_warp());
    const int h = work.unit(lesser(warp, UNITS - 1)).head;
    const Head head = work.layer.head(h);
    Ring ring;
    RawTokens raw;
    bool fetched = false;
#if !SUMMARY
    clear_mixing();
#endif
    work.each_chunk([&](Chunk chunk) {
      Stage& stage = ring.stage();
      LaneDecays decays;
      if (warp < UNITS) {
        if (!fetched) raw = fetch(chunk.start, h);
        decays = decays_of(raw, head, chunk.count);
        fetched = true;
      }
      stage.loaded.await(ring.lap);
      if (warp < UNITS) decays.store(stage.decays[warp]);
      publish_tiles();  // It waits for loads in flight, so the next one starts after it.
      if (warp < UNITS) raw = fetch(chunk.start + chunk.count, h);
#if !SUMMARY
      Sums products;
      begin_products();
#pragma unroll
      for (int panel = 0; panel < PANELS; ++panel)
        multiply(products, stage.C[panel].tile<Layouts::C::BY_TIME>(),
                 stage.B[panel].tile<Layouts::B::BY_TIME>(), panel > 0);
      commit_products();
      sync_threads(MIXER_BARRIER, TEAM);
      await_products(products);
#pragma unroll
      for (int k = 0; k < SLICES; ++k) {
        if (k < warp) mix<false>(stage, products, k);
        else if (k == warp) mix<true>(stage, products, k);
      }
      publish_tiles();
#endif
      arrive_as_warp(stage.ready);
      ring.advance();
    });
  }
};
