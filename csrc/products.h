// Matrix products on the CPU, several at once, so that threads can take a product each.
//
// Operands of any dtype are multiplied in at least the precision of the kernel's, and summed in A.
// So float32 weights serve a bfloat16 product as they are. float64 mixes with nothing else.
#pragma once

#include "contract.h"

namespace ash {

struct Term {
  Matrix a, b;
};

// out = bias + the sum of each term's a b.
struct Product {
  Matrix out;  // not transposed
  std::vector<Term> terms;
  Matrix bias = {};  // one row, or none
  Matrix sums = {};  // one row, or none: gets the row sums of the first a, which is transposed
};

struct Products : Kernel {
  std::vector<Product> products;

  Products(const std::vector<Argument>& arguments, DType dtype) : Kernel(arguments, dtype) {
    for (const Argument& item : given("products").list()) {
      const auto& parts = item.list(4);
      Product product{checked(parts[0], parts[0].matrix(), true), {}};
      const int64_t m = product.out.rows, n = product.out.columns;
      for (const Argument& term : parts[1].list()) {
        const Argument &a = term.list(2)[0], &b = term.items[1];
        const Matrix left = checked(a, a.matrix(), false);
        if (left.rows != m) a.refuse("a matrix of " + std::to_string(m) + " rows");
        product.terms.push_back({left, checked(b, b.matrix(left.columns, n), false)});
      }
      if (product.terms.empty()) parts[1].refuse("at least one term");
      if (parts[2].kind) product.bias = checked(parts[2], parts[2].matrix(1, n), true);
      if (parts[3].kind) {
        product.sums = checked(parts[3], parts[3].matrix(1, m), true);
        product.terms[0].a = parts[1].items[0].items[0].transposed();
      }
      products.push_back(std::move(product));
    }
  }

 private:
  Matrix checked(const Argument& argument, Matrix matrix, bool by_rows) const {
    check_mixes(argument, matrix.dtype);
    if (by_rows && matrix.transposed) argument.refuse("contiguous rows");
    return matrix;
  }
};

}  // namespace ash
