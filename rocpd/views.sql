-- The data and summary views of rocpd 3.0.0. Joins match on guid too, because merging puts several recordings
-- behind the same names.

CREATE VIEW code_objects AS
SELECT c.id, c.guid, c.nid, p.pid, a.absolute_index AS agent_abs_index, c.uri, c.load_base, c.load_size, c.load_delta,
    c.storage_type AS storage_type_str, json_extract(c.extdata, '$.size') AS code_object_size,
    json_extract(c.extdata, '$.storage_type') AS storage_type, json_extract(c.extdata, '$.memory_base') AS memory_base,
    json_extract(c.extdata, '$.memory_size') AS memory_size
FROM rocpd_info_code_object c
JOIN rocpd_info_process p ON (p.id, p.guid) = (c.pid, c.guid)
JOIN rocpd_info_agent a ON (a.id, a.guid) = (c.agent_id, c.guid);

CREATE VIEW kernel_symbols AS
SELECT k.id, k.guid, k.nid, p.pid, k.code_object_id, k.kernel_name, k.display_name, k.kernel_object,
    k.kernarg_segment_size, k.kernarg_segment_alignment, k.group_segment_size, k.private_segment_size, k.sgpr_count,
    k.arch_vgpr_count, k.accum_vgpr_count, json_extract(k.extdata, '$.size') AS kernel_symbol_size,
    json_extract(k.extdata, '$.kernel_id') AS kernel_id,
    json_extract(k.extdata, '$.kernel_code_entry_byte_offset') AS kernel_code_entry_byte_offset,
    json_extract(k.extdata, '$.formatted_kernel_name') AS formatted_kernel_name,
    json_extract(k.extdata, '$.demangled_kernel_name') AS demangled_kernel_name,
    json_extract(k.extdata, '$.truncated_kernel_name') AS truncated_kernel_name,
    json_extract(k.extdata, '$.kernel_address.handle') AS kernel_address
FROM rocpd_info_kernel_symbol k
JOIN rocpd_info_process p ON (p.id, p.guid) = (k.pid, k.guid);

CREATE VIEW processes AS
SELECT p.nid, n.machine_id, n.system_name, n.hostname, n."release" AS system_release, n.version AS system_version,
    p.guid, p.ppid, p.pid, p.init, p.start, p."end", p.fini, p.command
FROM rocpd_info_process p
JOIN rocpd_info_node n ON (n.id, n.guid) = (p.nid, p.guid);

CREATE VIEW threads AS
SELECT t.nid, n.machine_id, n.system_name, n.hostname, n."release" AS system_release, n.version AS system_version,
    t.guid, p.ppid, p.pid, t.tid, t.start, t."end", t.name
FROM rocpd_info_thread t
JOIN rocpd_info_process p ON (p.id, p.guid) = (t.pid, t.guid)
JOIN rocpd_info_node n ON (n.id, n.guid) = (t.nid, t.guid);

CREATE VIEW regions AS
SELECT r.id, r.guid, category.string AS category, name.string AS name, r.nid, p.pid, t.tid, r.start, r."end",
    r."end" - r.start AS duration, r.event_id, e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id, e.extdata,
    e.call_stack, e.line_info
FROM rocpd_region r
JOIN rocpd_event e ON (e.id, e.guid) = (r.event_id, r.guid)
JOIN rocpd_info_process p ON (p.id, p.guid) = (r.pid, r.guid)
JOIN rocpd_info_thread t ON (t.id, t.guid) = (r.tid, r.guid)
LEFT JOIN rocpd_string name ON (name.id, name.guid) = (r.name_id, r.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (e.category_id, e.guid);

CREATE VIEW region_args AS
SELECT r.id, r.guid, r.nid, r.pid, a.type, a.name, a.value
FROM regions r
JOIN rocpd_arg a ON (a.event_id, a.guid) = (r.event_id, r.guid);

CREATE VIEW samples AS
SELECT s.id, s.guid, category.string AS category, name.string AS name, track.nid, p.pid, t.tid, s.timestamp, s.event_id,
    e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id, e.extdata, e.call_stack, e.line_info
FROM rocpd_sample s
JOIN rocpd_track track ON (track.id, track.guid) = (s.track_id, s.guid)
JOIN rocpd_event e ON (e.id, e.guid) = (s.event_id, s.guid)
JOIN rocpd_info_process p ON (p.id, p.guid) = (track.pid, s.guid)
JOIN rocpd_info_thread t ON (t.id, t.guid) = (track.tid, s.guid)
LEFT JOIN rocpd_string name ON (name.id, name.guid) = (track.name_id, s.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (e.category_id, e.guid);

CREATE VIEW sample_regions AS
SELECT id, guid, category, name, nid, pid, tid, timestamp AS start, timestamp AS "END", 0 AS duration, event_id,
    stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info
FROM samples;

CREATE VIEW regions_and_samples AS
SELECT * FROM regions UNION ALL SELECT * FROM sample_regions;

CREATE VIEW kernels AS
SELECT k.id, k.guid, t.tid, category.string AS category, region.string AS region, symbol.display_name AS name, k.nid,
    p.pid, a.absolute_index AS agent_abs_index, a.logical_index AS agent_log_index, a.type_index AS agent_type_index,
    a.type AS agent_type, symbol.code_object_id, k.kernel_id, k.dispatch_id, k.stream_id, k.queue_id, q.name AS queue,
    s.name AS stream, k.start, k."end", k."end" - k.start AS duration, k.grid_size_x AS grid_x, k.grid_size_y AS grid_y,
    k.grid_size_z AS grid_z, k.workgroup_size_x AS workgroup_x, k.workgroup_size_y AS workgroup_y,
    k.workgroup_size_z AS workgroup_z, k.group_segment_size AS lds_size, k.private_segment_size AS scratch_size,
    symbol.arch_vgpr_count AS vgpr_count, symbol.accum_vgpr_count, symbol.sgpr_count,
    symbol.group_segment_size AS static_lds_size, symbol.private_segment_size AS static_scratch_size, e.stack_id,
    e.parent_stack_id, e.correlation_id AS corr_id
FROM rocpd_kernel_dispatch k
JOIN rocpd_event e ON (e.id, e.guid) = (k.event_id, k.guid)
JOIN rocpd_info_process p ON (p.id, p.guid) = (k.pid, k.guid)
JOIN rocpd_info_thread t ON (t.id, t.guid) = (k.tid, k.guid)
JOIN rocpd_info_agent a ON (a.id, a.guid) = (k.agent_id, k.guid)
JOIN rocpd_info_kernel_symbol symbol ON (symbol.id, symbol.guid) = (k.kernel_id, k.guid)
LEFT JOIN rocpd_info_queue q ON (q.id, q.guid) = (k.queue_id, k.guid)
LEFT JOIN rocpd_info_stream s ON (s.id, s.guid) = (k.stream_id, k.guid)
LEFT JOIN rocpd_string region ON (region.id, region.guid) = (k.region_name_id, k.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (e.category_id, e.guid);

CREATE VIEW pmc_info AS
SELECT c.id, c.guid, c.nid, p.pid, a.absolute_index AS agent_abs_index, c.is_constant, c.is_derived, c.name,
    c.description, c.block, c.expression
FROM rocpd_info_pmc c
JOIN rocpd_info_process p ON (p.id, p.guid) = (c.pid, c.guid)
JOIN rocpd_info_agent a ON (a.id, a.guid) = (c.agent_id, c.guid);

CREATE VIEW pmc_events AS
SELECT v.id, v.guid, v.pmc_id, v.event_id, k.category, k.name, k.nid, k.pid, k.dispatch_id, k.start, k."end", k.duration,
    c.name AS counter_name, v.value AS counter_value
FROM rocpd_pmc_event v
JOIN rocpd_info_pmc c ON (c.id, c.guid) = (v.pmc_id, v.guid)
JOIN rocpd_kernel_dispatch d ON (d.event_id, d.guid) = (v.event_id, v.guid)
JOIN kernels k ON (k.id, k.guid) = (d.id, d.guid);

CREATE VIEW events_args AS
SELECT a.event_id, category.string AS category, e.stack_id, e.parent_stack_id, e.correlation_id,
    a.position AS arg_position, a.type AS arg_type, a.name AS arg_name, a.value AS arg_value, e.call_stack, e.line_info,
    a.extdata
FROM rocpd_arg a
JOIN rocpd_event e ON (e.id, e.guid) = (a.event_id, a.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (e.category_id, e.guid);

CREATE VIEW stream_args AS
SELECT a.id AS argument_id, a.event_id, a.position AS arg_position, a.type AS arg_type, a.value AS arg_value,
    json_extract(a.extdata, '$.stream_id') AS stream_id, s.nid, p.pid, s.name AS stream_name, s.extdata
FROM rocpd_arg a
JOIN rocpd_info_stream s ON (s.id, s.guid) = (json_extract(a.extdata, '$.stream_id'), a.guid)
JOIN rocpd_info_process p ON (p.id, p.guid) = (s.pid, s.guid)
WHERE a.name = 'stream';

CREATE VIEW memory_copies AS
SELECT c.id, c.guid, category.string AS category, c.nid, p.pid, t.tid, c.start, c."end", c."end" - c.start AS duration,
    name.string AS name, region.string AS region_name, c.stream_id, c.queue_id, s.name AS stream_name,
    q.name AS queue_name, c.size,
    dst.name AS dst_device, dst.absolute_index AS dst_agent_abs_index, dst.logical_index AS dst_agent_log_index,
    dst.type_index AS dst_agent_type_index, dst.type AS dst_agent_type, c.dst_address,
    src.name AS src_device, src.absolute_index AS src_agent_abs_index, src.logical_index AS src_agent_log_index,
    src.type_index AS src_agent_type_index, src.type AS src_agent_type, c.src_address,
    e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id
FROM rocpd_memory_copy c
JOIN rocpd_event e ON (e.id, e.guid) = (c.event_id, c.guid)
JOIN rocpd_info_process p ON (p.id, p.guid) = (c.pid, c.guid)
JOIN rocpd_info_thread t ON (t.id, t.guid) = (c.tid, c.guid)
JOIN rocpd_info_agent dst ON (dst.id, dst.guid) = (c.dst_agent_id, c.guid)
JOIN rocpd_info_agent src ON (src.id, src.guid) = (c.src_agent_id, c.guid)
LEFT JOIN rocpd_info_queue q ON (q.id, q.guid) = (c.queue_id, c.guid)
LEFT JOIN rocpd_info_stream s ON (s.id, s.guid) = (c.stream_id, c.guid)
LEFT JOIN rocpd_string name ON (name.id, name.guid) = (c.name_id, c.guid)
LEFT JOIN rocpd_string region ON (region.id, region.guid) = (c.region_name_id, c.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (e.category_id, e.guid);

CREATE VIEW memory_allocations AS
SELECT m.id, m.guid, category.string AS category, m.nid, p.pid, t.tid, m.start, m."end", m."end" - m.start AS duration,
    m.type, m.level, a.name AS agent_name, a.absolute_index AS agent_abs_index, a.logical_index AS agent_log_index,
    a.type_index AS agent_type_index, a.type AS agent_type, m.address, m.size, m.queue_id, q.name AS queue_name,
    m.stream_id, s.name AS stream_name, e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id
FROM rocpd_memory_allocate m
JOIN rocpd_event e ON (e.id, e.guid) = (m.event_id, m.guid)
JOIN rocpd_info_process p ON (p.id, p.guid) = (m.pid, m.guid)
JOIN rocpd_info_thread t ON (t.id, t.guid) = (m.tid, m.guid)
LEFT JOIN rocpd_info_agent a ON (a.id, a.guid) = (m.agent_id, m.guid)
LEFT JOIN rocpd_info_queue q ON (q.id, q.guid) = (m.queue_id, m.guid)
LEFT JOIN rocpd_info_stream s ON (s.id, s.guid) = (m.stream_id, m.guid)
LEFT JOIN rocpd_string category ON (category.id, category.guid) = (e.category_id, e.guid);

CREATE VIEW scratch_memory AS
SELECT m.id, m.guid, m.nid, m.pid, m.type AS operation, m.agent_name, m.agent_abs_index, m.agent_log_index,
    m.agent_type_index, m.agent_type, m.queue_id, m.tid, json_extract(raw.extdata, '$.flags') AS alloc_flags, m.start,
    m."end", m.duration, m.size, m.address, m.corr_id AS correlation_id, m.stack_id, m.parent_stack_id, m.corr_id,
    m.category, e.extdata AS event_extdata
FROM memory_allocations m
JOIN rocpd_memory_allocate raw ON (raw.id, raw.guid) = (m.id, m.guid)
JOIN rocpd_event e ON (e.id, e.guid) = (raw.event_id, raw.guid)
WHERE m.level = 'SCRATCH';

CREATE VIEW counters_collection AS
SELECT min(v.id) AS id, v.guid, k.dispatch_id, k.kernel_id, v.event_id, k.corr_id AS correlation_id, k.stack_id,
    k.parent_stack_id, k.pid, k.tid, d.agent_id, k.agent_abs_index, k.agent_log_index, k.agent_type_index, k.agent_type,
    k.queue_id, d.grid_size_x, d.grid_size_y, d.grid_size_z, k.grid_x * k.grid_y * k.grid_z AS grid_size,
    k.name AS kernel_name, k.region AS kernel_region, d.workgroup_size_x, d.workgroup_size_y, d.workgroup_size_z,
    k.workgroup_x * k.workgroup_y * k.workgroup_z AS workgroup_size, k.lds_size AS lds_block_size, k.scratch_size,
    k.vgpr_count, k.accum_vgpr_count, k.sgpr_count, c.name AS counter_name, c.symbol AS counter_symbol, c.component,
    c.description, c.block, c.expression, c.value_type, c.id AS counter_id, sum(v.value) AS value, k.start, k."end",
    c.is_constant, c.is_derived, k.duration, k.category, k.nid, e.extdata, k.code_object_id
FROM rocpd_pmc_event v
JOIN rocpd_info_pmc c ON (c.id, c.guid) = (v.pmc_id, v.guid)
JOIN rocpd_event e ON (e.id, e.guid) = (v.event_id, v.guid)
JOIN rocpd_kernel_dispatch d ON (d.event_id, d.guid) = (v.event_id, v.guid)
JOIN kernels k ON (k.id, k.guid) = (d.id, d.guid)
GROUP BY v.guid, d.id, c.id;

-- The two "top" views give microseconds.
CREATE VIEW top_kernels AS
SELECT name, count(*) AS total_calls, sum(duration) / 1e3 AS total_duration, avg(duration) / 1e3 AS average,
    100.0 * sum(duration) / sum(sum(duration)) OVER () AS percentage
FROM kernels
GROUP BY name
ORDER BY total_duration DESC;

CREATE VIEW busy AS
WITH work AS (
    SELECT guid, agent_id, start, "end" FROM rocpd_kernel_dispatch
    UNION ALL SELECT guid, dst_agent_id, start, "end" FROM rocpd_memory_copy
), wall AS (SELECT max("end") - min(start) AS duration FROM work)
SELECT work.agent_id, a.type, sum("end" - start) AS GpuTime, wall.duration AS WallTime,
    1.0 * sum("end" - start) / wall.duration AS Busy
FROM wall, work
JOIN rocpd_info_agent a ON (a.id, a.guid) = (work.agent_id, work.guid)
GROUP BY work.guid, work.agent_id;

CREATE VIEW top AS
SELECT name, count(*) AS total_calls, sum(duration) / 1e3 AS total_duration, avg(duration) / 1e3 AS average,
    100.0 * sum(duration) / sum(sum(duration)) OVER () AS percentage
FROM (
    SELECT name, duration FROM kernels
    UNION ALL SELECT name, duration FROM memory_copies
    UNION ALL SELECT name, duration FROM regions
)
GROUP BY name
ORDER BY total_duration DESC;
