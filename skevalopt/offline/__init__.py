"""skevalopt.offline"""
