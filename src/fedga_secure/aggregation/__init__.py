"""The masked sum: a group of sites adds up values so that only the group's total can be opened.

It knows nothing of models or tables. A round's weights and an analysis's counts take the same
three steps, which `contributor.py` takes for a site and `collector.py` for the server:

1. Offer. Each site makes a ticket, which is a fresh key for its masks.
2. Upload. The server names a group. Each member checks it, and uploads its values encrypted, under
   pairwise masks that cancel in the group's total, and under a self mask that does not.
3. Reveal. Once the group is complete, each member reveals its self mask, and the server adds up.

If a member is missing after step 2, the others forget their self masks and start again in a new
group. The first uploads then stay noise for ever, even to a server that has the key.
"""
