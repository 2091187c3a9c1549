"""skevalopt.model_selection"""
