from adversharing.blocks.recurrent import BiLSTM, GRU
from adversharing.blocks.attention_sum import AttentionSum
