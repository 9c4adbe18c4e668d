// For each token of a chunk, with `level` the sum of the log2 decays up to and including its own.
struct Decays {
  float level[TILE], level_rest[TILE];  // two floats that sum to the level
  float step[TILE];
  float from_start[TILE];               // exp2(level): what is left of the state that came in
  float to_end[TILE];                   // step * exp2(last level - level): the token's share
};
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
DEVICE LaneDecays decays_of(Pair steps, Pair l) {
  const float own[2] = {greater(l.first * LOG2_E, -1024.f), greater(l.second * LOG2_E, -1024.f)};
  double second = double(own[0]) + double(own[1]);
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const double earlier = __shfl_up_sync(ALL_LANES, second, distance);
    if (lane_id() >= distance) second += earlier;
  }
  const double first = second - own[1], last = __shfl_sync(ALL_LANES, second, WARP - 1);
  const Pair level{float(first), float(second)};
  return {level, {float(first - level.first), float(second - level.second)}, steps,
          fast_exp2(level), steps * fast_exp2(Pair{float(last - first), float(last - second)})};
}
