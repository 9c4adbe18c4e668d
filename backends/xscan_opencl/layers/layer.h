// The arguments of a layer's kernels, as layer.py passes them.
//
// The host defines EACH_ARRAY(DO), and for each array name_type and name_dense: either a constant,
// or the field of its Layout, which lets one program serve every type. From the fields here a layer
// makes three structs: Problem, Offsets, and the arrays that its kernels BIND.

#include "include/array.h"

#define LAYOUT_FIELD(name) Layout name;
#define OFFSET_FIELD(name) long name;
#define ARRAY_FIELD(name) Array name;

#define BUFFER(name) global uchar* name##_data,
#define PARAMETERS EACH_ARRAY(BUFFER) global real* scratch, Offsets offsets, Problem problem
#define KERNEL kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void

#define BIND(name)                                                             \
  {name##_data + offsets.name, problem.name.stride[0], problem.name.stride[1], \
   problem.name.stride[2], problem.name.stride[3], name##_type, name##_dense},

#define SILU(z) ((z) / (1 + exp(-(z))))
