"""Planning for language models.

Their blocks are all alike, and state ties a sequence to its nodes. So a plan is only how many
blocks each node takes, and it needs the model's settings but none of its weights.
"""
