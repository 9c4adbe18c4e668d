// The kernel: gathers its arguments, and hands the group's share to `fold`.

#define BUFFER(T, name) global T* name,
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void sweep(
    EACH_BUFFER Parameters parameters, LAYOUT_ARGUMENT) {
#undef BUFFER
#define BUFFER(T, name) name,
  const Buffers buffers = {EACH_BUFFER};
  Layout layout = LAYOUT;
#define KNOWN(loop, operand, value) layout.loop.stride.of[operand] = value;
  EACH_KNOWN_STRIDE(KNOWN)
  local Shared shared;
  fold(buffers, layout, origin_of_group(layout), &shared, parameters);
}
