"""skevalopt.linear_model"""
