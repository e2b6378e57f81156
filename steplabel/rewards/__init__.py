"""A project's reward model as a reward for TRL, verl and OpenRLHF. It needs only httpx.

from steplabel.rewards import Reward

reward = Reward("algebra", version=3, aggregation="pure")
GRPOTrainer(model, reward_funcs=reward.trl, train_dataset=problems)
"""

from steplabel.rewards.frameworks import Reward, compute_score
from steplabel.rewards.judging import Attempt, Judged
from steplabel.rewards.likeness import similarity, similarity_reward

__all__ = ["Attempt", "Judged", "Reward", "compute_score", "similarity", "similarity_reward"]
