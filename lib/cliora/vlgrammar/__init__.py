"""VLGrammar (Hong et al., 2021): its objects, model, scores and views."""
