"""SSD in PyTorch, as the paper describes it, with one file for each of the paper's blocks.

Axes throughout: B images, K exemplars, H and W image cells, g x g exemplar cells, C channels (always last).
"""
