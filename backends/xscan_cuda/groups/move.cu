// A map whose inputs and outputs lie at different positions of the axis. The last operand is an
// array of entries, and each says where one element comes from or goes to.
#include "fold/direct.cuh"
#include "groups/entries.cuh"

enum { GATHER, SCATTER, LAST_OF_GROUPS, EMPTY_GROUPS };
constexpr int ITEMS = Policy::ITEMS, AXIS = Policy::AXIS;

struct Arguments {
  Grid grid;
  Extent extent;
  i64 elements;
};

// Nothing is written if `to` is negative, and `empty` if `from` is.
struct Route {
  Int from, to;
};

DEVICE Route route_of(const Entries& entries, Int own) {
  if (Policy::ROUTE == GATHER) return {Int(entries[own]), own};
  if (Policy::ROUTE == SCATTER) return {own, Int(entries[own])};
  const Int end = entries.offset(own + 1);
  if (entries.offset(own) >= end) return {-1, own};
  return {end - 1, Policy::ROUTE == LAST_OF_GROUPS ? own : -1};
}

DEVICE Outputs outputs_from(const Grid& grid, const Index& index, bool wanted) {
#if HAS_EMPTY
  if (Policy::ROUTE == EMPTY_GROUPS || (Policy::ROUTE == LAST_OF_GROUPS && index.at[AXIS] < 0))
    return empty(grid.parameters);
#endif
  Inputs inputs;
#define READ(n, member, T, NUMBERS) \
  scatter(inputs.member, Elements<n, T, NUMBERS>().load(grid, index, wanted).elements[0]);
  EACH_INPUT_OPERAND(READ)
#undef READ
  return finish(lift(inputs, grid.parameters), grid.parameters);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) move(Arguments args) {
  if (Policy::OPTIONAL && !*args.grid.buffers[OPERANDS - 2]) return;
  const Entries entries(args.grid.buffers[OPERANDS - 1], args.extent);
  Index indices[ITEMS];
  Route routes[ITEMS];
  Outputs outputs[ITEMS][1];
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    // A thread past the end repeats the last element, so that no load is behind a branch.
    const i64 element = (i64(blockIdx.x) * ITEMS + item) * THREADS + threadIdx.x;
    args.grid.unravel<0, RANK>(min(element, args.elements - 1), indices[item]);
    routes[item] = route_of(entries, indices[item].at[AXIS]);
    if (element >= args.elements) routes[item].to = -1;
  }
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    indices[item].at[AXIS] = routes[item].from;
    outputs[item][0] = outputs_from(args.grid, indices[item], routes[item].to >= 0);
  }
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    indices[item].at[AXIS] = routes[item].to;
    if (routes[item].to >= 0) write_outputs(args.grid, indices[item], outputs[item]);
  }
}
