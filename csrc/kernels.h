// The list of kernels.
#pragma once

#include "adaptation.h"
#include "attention_sum.h"
#include "domain_losses.h"
#include "products.h"
#include "recurrent.h"
#include "recurrent_layers.h"
#include "reverse_gradient.h"

// Kernels with a CPU and a CUDA implementation.
#define ASH_DEVICE_KERNELS(X) \
  X(ReverseGradient)          \
  X(AttentionSumForward)      \
  X(AttentionSumBackward)     \
  X(AttentionSumSpread)       \
  X(RecurrentForward)         \
  X(RecurrentBackward)        \
  X(Mmd)                      \
  X(Confusion)                \
  X(Survey)                   \
  X(MeetTask)                 \
  X(LikeWithLike)             \
  X(SelfTraining)

#define ASH_CPU_KERNELS(X) \
  ASH_DEVICE_KERNELS(X)    \
  X(RealTokens)            \
  X(RecurrentPlan)         \
  X(RecurrentLayers)       \
  X(DistinctRows)          \
  X(Products)              \
  X(PairCritics)

namespace ash::cuda {
#define ASH_DECLARE(Name) void run(const Name&, Stream);
ASH_DEVICE_KERNELS(ASH_DECLARE)
#undef ASH_DECLARE

// The driver's reason why the kernels cannot run on this device, or nothing if they can.
std::string why_unusable(int device);
}  // namespace ash::cuda
