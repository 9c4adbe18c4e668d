// SSD with the state in global memory: for one token, and for states too wide for local memory.
//
// A work-group has ITEMS items and owns some rows of one head's state. LANES items share a row.

#include "layers/ssd/layer.h"

#define GROUP_ROWS (ITEMS / LANES)
#define AHEAD 4  // Quads that an item reads before it writes any.

KERNEL ssd_rows(PARAMETERS) {
  local real partial[ITEMS];
  const Layer l = LAYER;
  const int item = get_local_id(0), lane = item % LANES, N = problem.state_size;
  const uint blocks = (problem.head_size + GROUP_ROWS - 1) / GROUP_ROWS, heads = problem.heads;
  const uint id = get_group_id(0), head = id / blocks % heads;
  const Head h = find_head(&l, head, problem.heads_per_group);
  const long p = id % blocks * GROUP_ROWS + item / LANES;
  const Sequence s = find_sequence(
    l.indices, id / blocks / heads, problem.packed, problem.length, problem.states);

  const bool inside = p < problem.head_size, live = inside && s.row >= 0;
  const long row = offset(l.final, s.row, head, p, 0);
  Array from = l.state;
  long from_row = offset(from, s.row, head, p, 0);

  if (live && s.begin == s.end)
    for (int n = 4 * lane; n < N; n += 4 * LANES)
      store_quad(l.final, row, n, N, load_quad(from, from_row, n, N));

  for (long t = s.begin; t < s.end; t++, from = l.final, from_row = row) {
    real x = 0;
    quad sum = 0;
    if (live) {
      x = load(l.x, offset(l.x, s.batch, t, head, p));
      const Rates rates = finish_rates(&l, load_rates(&l, s.batch, t, h), h);
      const real decay = exp(rates.log_decay), input = rates.step * x;
      const real idle = decay == INFINITY ? 0 : NAN;  // Zero stays zero under any growth.
      const long B = offset(l.B, s.batch, t, h.group, 0), C = offset(l.C, s.batch, t, h.group, 0);
      for (int first = 4 * lane; first < N; first += 4 * LANES * AHEAD) {
        quad state[AHEAD];
        STREAM for (int k = 0, n = first; k < AHEAD; k++, n += 4 * LANES) {
          // Past the row's end, it reads a quad of its own again: another's may be changing.
          const quad before = load_quad(from, from_row, n < N ? n : first, N);
          const quad kept = rates.log_decay == -INFINITY ? 0 : before == idle ? 0 : decay * before;
          state[k] = kept + input * load_quad(l.B, B, n, N);
          sum += state[k] * trim(load_quad(l.C, C, n, N), n, N);
        }
        STREAM for (int k = 0, n = first; k < AHEAD; k++, n += 4 * LANES)
          store_quad(l.final, row, n, N, state[k]);
      }
    }
    partial[item] = (sum.x + sum.y) + (sum.z + sum.w);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (inside && lane == 0) {
      real y = 0;
      for (int k = 0; k < LANES; k++) y += partial[item + k];
      if (l.D.type != ABSENT) y += load(l.D, offset(l.D, 0, 0, head, p)) * x;
      if (l.z.type != ABSENT) y *= SILU(load(l.z, offset(l.z, s.batch, t, head, p)));
      store(l.y, offset(l.y, s.batch, t, head, p), live ? y : 0);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
