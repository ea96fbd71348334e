// Matrix products, for other kernels.
#pragma once

#include "../products.h"
#include "cpu/simd.h"

ASH_BEGIN_ISA

void multiply(const std::vector<Product>& products, DType dtype);

ASH_END_ISA
