// How both back ends read attention's optional inputs. Each includes this inside its namespace.
#pragma once

template <class T>
ASH_INLINE const T* key_of(const AttentionSumInputs& p, int64_t token) {
  if (!p.keys) return static_cast<const T*>(p.x) + token * p.dim;
  return static_cast<const T*>(p.keys) + (p.slots ? p.slots[token] : token) * p.key_dim;
}

template <class A>
ASH_INLINE A factor_of(const void* reverse) {
  return reverse ? -*static_cast<const A*>(reverse) : A(1);
}
