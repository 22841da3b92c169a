-- Made-up rows, laid out as rocprofv3 writes calls and copies and as rocprofiler-systems writes counters.
INSERT INTO rocpd_metadata_x (tag, value) VALUES ('schema_version', '3'), ('uuid', '_x'), ('guid', 'x');
INSERT INTO rocpd_info_node_x (id, hash, machine_id, hostname) VALUES (9, 9, 'abc', 'node9');
INSERT INTO rocpd_info_process_x (id, nid, pid, command) VALUES (70, 9, 70, '/bin/app --token secret');
INSERT INTO rocpd_info_thread_x (id, nid, pid, tid) VALUES (71, 9, 70, 71);
INSERT INTO rocpd_info_agent_x (id, nid, pid, type, absolute_index, type_index)
VALUES (0, 9, 70, 'CPU', 0, 0), (1, 9, 70, 'GPU', 1, 0);
INSERT INTO rocpd_string_x (id, string)
VALUES (1, 'HIP_RUNTIME_API_EXT'), (2, 'HSA_AMD_EXT_API'), (3, 'hipMemcpy'), (4, 'hsa_amd_memory_async_copy'),
    (5, 'MEMORY_COPY_HOST_TO_DEVICE'), (6, 'hipMalloc'), (7, 'MARKER_CORE_API'), (8, 'my Synchronize step');
INSERT INTO rocpd_event_x (id, category_id, stack_id, parent_stack_id)
VALUES (1, 7, 1, 0), (2, 1, 2, 1), (3, 1, 3, 1), (4, 2, 4, 3), (5, NULL, 4, 4), (6, NULL, 0, 0);
INSERT INTO rocpd_region_x (nid, pid, tid, start, "end", name_id, event_id)
VALUES (9, 70, 71, 310, 320, 4, 4), (9, 70, 71, 100, 900, 8, 1), (9, 70, 71, 200, 250, 6, 2), (9, 70, 71, 300, 500, 3, 3);
INSERT INTO rocpd_memory_copy_x (nid, pid, tid, start, "end", name_id, src_agent_id, dst_agent_id, size, event_id)
VALUES (9, 70, 71, 330, 480, 5, 0, 1, 4096, 5), (9, 70, NULL, 600, 610, 5, 0, 1, 8, NULL);
INSERT INTO rocpd_info_pmc_x (id, nid, pid, agent_id, name, symbol, units)
VALUES (1, 9, 70, 0, 'cpu_frequency [5]', '', 'MHz'), (2, 9, 70, 0, 'process_page_fault', '', 'MB'),
    (3, 9, 70, 1, 'device_power', '', 'w');
INSERT INTO rocpd_track_x (id, nid, pid) VALUES (1, 9, 70);
INSERT INTO rocpd_pmc_event_x (event_id, pmc_id, value) VALUES (6, 1, 2400), (6, 2, 1.5), (6, 3, 300);
INSERT INTO rocpd_sample_x (track_id, timestamp, event_id) VALUES (1, 150, 6), (1, 150, 6), (1, 150, 6);
