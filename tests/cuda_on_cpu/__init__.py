MOST_LAUNCHES = {
    "ReverseGradient": 1,
    "AttentionSumForward": 2,
    "AttentionSumBackward": 1,
    "AttentionSumSpread": 1,
    "RecurrentForward": 1,
    "RecurrentBackward": 1,
    "Mmd": 7,
    "Confusion": 9,
    "Survey": 1,
    "MeetTask": 3,
    "LikeWithLike": 11,
    "SelfTraining": 17,
}
"""For each CUDA kernel's call. The tests here check them, and the pretend GPU counts by them."""
