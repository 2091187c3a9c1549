"""skevalopt.optim"""
